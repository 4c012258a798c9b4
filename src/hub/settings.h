#pragma once

#include <chrono>
#include <string>

#include "base/os/file.h"

namespace bitfold {

/// Where the Hub and its cache are, and how patient to be.
struct HubSettings {
  std::string endpoint = "https://huggingface.co";  ///< with no final slash
  std::string token;
  bool withholds_token = false;  ///< the user asks that none be sent
  fs::path cache;
  bool offline = false;
  std::string ca_file;
  std::string ca_folder;

  /// How many requests in a row may bring nothing new.
  int attempts = 6;
  /// The pause before a retry doubles, unless the server asks for more. The Hub counts requests in windows of
  /// five minutes.
  std::chrono::milliseconds first_pause{500};
  std::chrono::milliseconds longest_pause{310'000};
  std::chrono::seconds stall_limit{30};

  /// Reads the variables that huggingface_hub reads, with the same precedence.
  static HubSettings from_environment();
};

}  // namespace bitfold
