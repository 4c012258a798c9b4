#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/run_options.h"
#include "base/communicator.h"
#include "base/json/json_view.h"
#include "cli/console.h"

namespace bitfold::cli {

/// A command as data, so that the argument parser stays in program.cpp. All take `--json` and `--quiet`.
struct Command {
  std::string name;
  std::string summary;
  std::string example;
  std::vector<OptionGroup> groups;
  std::function<void(const Options& options, Console& console)> run;
  /// Whether every rank runs it, and not the leader alone.
  bool shared = false;
};

Command compress_command(Communicator& ranks);
Command inspect_command();
Command verify_command();
Command export_command();
Command run_command();
Command chat_command();
Command forward_command();
Command tokenize_command();
Command eval_command();
Command bench_command();
Command compare_command();
Command serve_command();
Command info_command();

/// A positional argument that names a model.
OptionSpec model_argument(std::string name);

/// Prints `json` if `--json` was given, and `text` otherwise.
void print_result(const Options& options, const Json& json, std::string_view text);

}  // namespace bitfold::cli
