// The public C++ API, as it is. The package around it (bitfold/*.py) gives it a Python shape.
#include <atomic>
#include <mutex>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/function_ref.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "bitfold/jobs.h"
#include "bitfold/layers.h"
#include "bitfold/model.h"
#include "bitfold/version.h"
#include "cli/program.h"

namespace bitfold {
namespace {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using FloatArray = nb::ndarray<nb::numpy, float, nb::ndim<1>>;
template <class T>
using Contiguous = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Tokens = std::vector<Token>;

/// Lets one thread watch and cancel what another does, without either needing the GIL.
class Watcher final : public Reporter {
 public:
  struct Report {
    std::string activity;
    uint64_t done;
    uint64_t total;
  };

  void cancel() { cancelled_ = true; }

  std::optional<Report> take_report() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(report_, std::nullopt);
  }

  std::vector<std::string> take_warnings() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(warnings_, {});
  }

  void on_progress(const ProgressUpdate& update) override {
    if (cancelled_) throw Error(update.activity, "it was interrupted", "start it again");
    const std::scoped_lock lock(mutex_);
    report_ = {std::string(update.activity), update.done, update.total};
  }

  void warn(std::string_view message) override {
    const std::scoped_lock lock(mutex_);
    warnings_.push_back(printable(message));
  }

 private:
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::optional<Report> report_;
  std::vector<std::string> warnings_;
};

/// An array that owns what `make` returns. That runs without the GIL.
FloatArray array_of(FunctionRef<std::vector<float>()> make) {
  using Values = std::vector<float>;
  auto values = std::make_unique<Values>();
  {
    const nb::gil_scoped_release released;
    *values = make();
  }
  const nb::capsule owner(values.get(), [](void* owned) noexcept { delete static_cast<Values*>(owned); });
  Values& owned = *values.release();
  return FloatArray(owned.data(), {owned.size()}, owner);
}

/// A message may quote a file's bytes, which need not be text.
void set_error(const char* type, const std::exception& error) {
  const std::string message = printable(error.what());
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  PyErr_SetObject(nb::module_::import_("bitfold._errors").attr(type).ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UsageError& error) {
    set_error("UsageError", error);
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

int run_program(const std::vector<nb::bytes>& arguments) {
  std::vector<std::string> words;
  words.reserve(arguments.size());
  for (const nb::bytes& argument : arguments) words.emplace_back(argument.c_str(), argument.size());
  std::vector<char*> argv(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  const nb::gil_scoped_release released;
  return cli::run_program(static_cast<int>(words.size()), argv.data(), Communicator::alone());
}

void bind_jobs(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Watcher::Report>(module, "Report")
      .def_ro("activity", &Watcher::Report::activity)
      .def_ro("done", &Watcher::Report::done)
      .def_ro("total", &Watcher::Report::total);
  nb::class_<Watcher>(module, "Watcher")
      .def(nb::init())
      .def("cancel", &Watcher::cancel)
      .def("take_report", &Watcher::take_report)
      .def("take_warnings", &Watcher::take_warnings);

  const auto define = [&](const char* name, auto function) { module.def(name, function, WithoutGil()); };
  define("compress", [](Text source, Text output, const Flags& flags, Watcher& watcher) {
    return compress(source, output, flags, watcher).json;
  });
  define("inspect", [](Text model, Watcher& watcher) { return inspect(model, watcher).json; });
  define("verify",
         [](Text model, const Flags& flags, Watcher& watcher) { return verify(model, flags, watcher).json; });
  define("evaluate", [](Text model, Text text, const Flags& flags, Watcher& watcher) {
    return evaluate(model, text, flags, watcher).json;
  });
  define("open_model",
         [](Text name, const Flags& flags, Watcher& watcher) { return Model(name, flags, watcher); });
  define("open_layers",
         [](Text name, const Flags& flags, Watcher& watcher) { return Layers(name, flags, watcher); });
}

void bind_model(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def(
          "next", [](Generation& self, Watcher& watcher) { return self.next(watcher); }, WithoutGil())
      .def("message", &Generation::message);
  nb::class_<Model>(module, "Model")
      .def_prop_ro("context", &Model::context)
      .def_prop_ro("output_width", &Model::output_width)
      .def("encode", &Model::encode, WithoutGil())
      .def("encode_chat", &Model::encode_chat, WithoutGil())
      .def(
          "decode", [](const Model& self, const Tokens& tokens) { return self.decode(tokens); }, WithoutGil())
      .def(
          "generate",
          [](const Model& self, const Tokens& prompt, const Flags& flags) {
            return self.generate(prompt, flags);
          },
          WithoutGil())
      .def("chat", &Model::chat, WithoutGil())
      .def("forward", [](const Model& self, const Tokens& tokens, Watcher& watcher) {
        return array_of([&] { return self.forward(tokens, watcher); });
      });
}

void bind_layers(nb::module_& module) {
  nb::class_<Layer>(module, "Layer")
      .def_prop_ro("in_features", &Layer::in_features)
      .def_prop_ro("out_features", &Layer::out_features)
      .def(
          "apply",
          [](const Layer& self, const Contiguous<const float>& x, const Contiguous<float>& y) {
            self.apply({x.data(), x.size()}, {y.data(), y.size()});
          },
          WithoutGil());
  nb::class_<Layers::CompressedWeight>(module, "CompressedWeight")
      .def_ro("module", &Layers::CompressedWeight::module)
      .def_ro("is_linear", &Layers::CompressedWeight::is_linear)
      .def_ro("shape", &Layers::CompressedWeight::shape);
  nb::class_<Layers::PlainTensor>(module, "PlainTensor")
      .def_ro("name", &Layers::PlainTensor::name)
      .def_ro("dtype", &Layers::PlainTensor::dtype)
      .def_ro("shape", &Layers::PlainTensor::shape);
  nb::class_<Layers>(module, "Layers")
      .def("compressed_weights", &Layers::compressed_weights)
      .def("plain_tensors", &Layers::plain_tensors)
      .def("layer", &Layers::layer, WithoutGil())
      .def(
          "read",
          [](const Layers& self, const std::string& name, const Contiguous<uint8_t>& bytes) {
            self.read(name, std::as_writable_bytes(std::span(bytes.data(), bytes.size())));
          },
          WithoutGil())
      .def("decode", [](const Layers& self, const std::string& name) {
        return array_of([&] { return self.decode(name); });
      });
}

}  // namespace
}  // namespace bitfold

NB_MODULE(_core, module) {  // NOLINT: the macro's own names and parameters
  nanobind::register_exception_translator(bitfold::translate);
  module.def("version", bitfold::version);
  module.def("run_program", bitfold::run_program);
  bitfold::bind_jobs(module);
  bitfold::bind_model(module);
  bitfold::bind_layers(module);
}
