// Which of a model's files are its weights. One rule serves a folder and a listing of the Hub, and it is
// transformers' wherever transformers has one.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/os/file.h"

namespace bitfold {

/// What transformers and diffusers call weights.
constexpr std::array<std::string_view, 2> kWeightStems = {"model", "diffusion_pytorch_model"};

/// The key of config.json that gives the weights another name.
constexpr const char* kWeightsNameKey = "transformers_weights";

/// Paths relative to a model's folder.
using FileNames = std::set<std::string>;

/// The names of what lies directly in a folder.
FileNames names_in(const fs::path& folder);

/// The file that is the weights or indexes them: the one that the config in `folder` names, or else the one
/// of `files` that has a usual name.
std::optional<std::string> find_entry_point(const fs::path& folder, const FileNames& files);

/// The safetensors files that `model` consists of, whether or not all are among `files`. Empty if it has
/// none. Of `files`, only the config and the entry point's index need be in `folder`.
FileNames choose_weight_files(std::string_view model, const fs::path& folder, const FileNames& files);

/// Whether `path` stays inside whatever folder it is appended to.
bool is_inner_path(std::string_view path);

}  // namespace bitfold
