// The entries of config.json that give each module's layout, in any of upstream's three forms.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/json/json_view.h"
#include "formats/vptq/layout.h"

namespace bitfold::vptq {

struct Config {
  std::map<std::string, Layout> by_name;
  /// By the last part of a name, such as "q_proj".
  std::map<std::string, Layout> shared;

  /// Null for a module that stays dense.
  const Layout* find(const std::string& module) const;
};

std::string last_name_part(const std::string& module);

/// Nothing if the model's config does not declare VPTQ. Throws if it does, but an entry is not valid.
std::optional<Config> parse_config(const JsonView& model_config);

}  // namespace bitfold::vptq
