#include "cli/program.h"

#include <cstdio>
#include <new>

#include <CLI/CLI.hpp>

#include "base/os/signals.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "bitfold/version.h"
#include "cli/command.h"

namespace bitfold::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

int complain(std::string_view message, int status) {
  std::fputs(("bitfold: " + printable(message) + '\n').c_str(), stderr);
  return status;
}

void declare(CLI::App& parser, const OptionSpec& spec, const std::string& group) {
  if (parser.get_option_no_throw(spec.name) != nullptr) return;  // two methods may share an option
  const bool positional = !spec.name.starts_with('-');
  const std::string names =
      spec.short_name != 0 ? std::string{'-', spec.short_name, ','} + spec.name : spec.name;
  const bool is_flag = !positional && spec.value.empty();
  CLI::Option* option = is_flag ? parser.add_flag(names)->disable_flag_override()
                                : parser.add_option(names)->type_name(spec.value);
  option->description(spec.help)->group(group)->required(spec.required);
  if (spec.repeatable) option->take_all();
}

void declare(CLI::App& program, const Command& command) {
  CLI::App& parser = *program.add_subcommand(command.name, command.summary)->group("Commands");
  parser.footer("Example:\n  " + command.example);
  declare(parser, {"--json", "", "Print the result as JSON"}, "Options");
  declare(parser, {"--quiet", "", "Print no progress or warnings"}, "Options");
  for (const OptionGroup& group : command.groups) {
    for (const OptionSpec& spec : group.options) declare(parser, spec, group.title);
  }
}

Options given_options(const CLI::App& parser) {
  Options options;
  for (const CLI::Option* option : parser.get_options()) {
    for (const std::string& value : option->results()) options.add(option->get_name(), value);
  }
  return options;
}

int dispatch(int argc, char** argv, Communicator& ranks) {
  const bool leads = ranks.rank() == 0;
  const std::vector<Command> commands = {
      compress_command(ranks), inspect_command(),  verify_command(), run_command(),   chat_command(),
      forward_command(),       tokenize_command(), eval_command(),   bench_command(), compare_command(),
      export_command(),        serve_command(),    info_command()};
  CLI::App program("Compress Hugging Face checkpoints, and run them fast.", "bitfold");
  program.set_version_flag("--version", "bitfold " + std::string(version()));
  program.get_formatter()->column_width(34);
  program.require_subcommand(0, 1);
  for (const Command& command : commands) declare(program, command);
  program.footer("`bitfold COMMAND --help` describes a command.");

  try {
    program.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return leads ? program.exit(error) : 0;
    const std::string command =
        program.get_subcommands().empty() ? "" : program.get_subcommands().front()->get_name() + " ";
    return complain(std::string(error.what()) + "; see `bitfold " + command + "--help`", kWrongCall);
  }
  for (const Command& command : commands) {
    if (!program.got_subcommand(command.name)) continue;
    if (!leads && !command.shared) return 0;
    const Options options = given_options(*program.get_subcommand(command.name));
    Console console(options.has("--quiet"));
    command.run(options, console);
    return 0;
  }
  std::fputs(program.help().c_str(), stderr);
  return kWrongCall;
}

}  // namespace

int run_program(int argc, char** argv, Communicator& ranks) {
  handle_signals();
  try {
    return dispatch(argc, argv, ranks);
  } catch (const Interrupted& interrupt) {
    die_of(interrupt.signal);
  } catch (const UsageError& error) {
    return complain(error.what(), kWrongCall);
  } catch (const fs::filesystem_error& error) {
    return complain(Error(error.path1().string(), ascii_lower(error.code().message()),
                          "check the path, its permissions and its disk")
                        .what(),
                    kFailure);
  } catch (const std::bad_alloc&) {
    return complain("out of memory; close other programs, or use a smaller model", kFailure);
  } catch (const std::exception& error) {
    return complain(error.what(), kFailure);
  }
}

}  // namespace bitfold::cli
