class Error(RuntimeError):
    """A file or a model is at fault. The message reads "subject: cause; fix"."""

    __module__ = "bitfold"


class UsageError(Error, ValueError):
    """The call is wrong, whatever the files hold: an unknown option, or a value out of range."""

    __module__ = "bitfold"
