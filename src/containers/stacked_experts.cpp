#include "containers/stacked_experts.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "base/strings.h"
#include "containers/float4.h"
#include "containers/narrow_floats.h"

namespace bitfold {
namespace {

constexpr std::string_view kList = ".experts.";
constexpr std::string_view kSaveAgain = "download or save the model again";

struct Family {
  std::string_view type;
  bool loads_only_stacks = false;
  /// A matrix has its inputs first, and gate and up take turns among its outputs.
  bool is_transposed = false;
  std::array<std::string_view, 3> names = {"gate_proj", "up_proj", "down_proj"};
};

constexpr auto kFamilies = std::to_array<Family>({
    {.type = "mixtral", .names = {"w1", "w3", "w2"}},
    {.type = "qwen3_moe"},
    {.type = "qwen3_5_moe_text"},
    {.type = "gemma4_text", .loads_only_stacks = true},
    {.type = "gpt_oss", .loads_only_stacks = true, .is_transposed = true},
});

const Family* find_family(std::string_view type) {
  const auto* family = std::ranges::find(kFamilies, type, &Family::type);
  return family != kFamilies.end() ? family : nullptr;
}

/// One of a layer's stacked tensors.
struct Stack {
  std::string_view name;
  /// Its projections, among `Family::names`.
  size_t first_part;
  size_t parts;
  bool is_bias = false;

  std::string member(const Family& family, std::string_view list, size_t expert, size_t part) const {
    return fmt::format("{}{}.{}.{}", list, expert, family.names[first_part + part],
                       is_bias ? "bias" : "weight");
  }
};

constexpr auto kStacks = std::to_array<Stack>({{"gate_up_proj", 0, 2},
                                               {"down_proj", 2, 1},
                                               {"gate_up_proj_bias", 0, 2, true},
                                               {"down_proj_bias", 2, 1, true}});

/// Element (row, column) is the stack's `first + row * row_step + column * column_step`.
Tensor strided(TensorSpec spec, const Tensor& stack, size_t first, size_t row_step, size_t column_step) {
  const size_t width = spec.shape.back();
  const size_t span = (spec.elements() / width - 1) * row_step + (width - 1) * column_step + 1;
  if (column_step == 1 && span == spec.elements() && !stack.derivation)
    return {std::move(spec), stack.file, stack.data + stack.offset_of(first)};
  const auto read_row = [=, size = dtype_size(stack.dtype)](size_t row, std::span<float> values) {
    const size_t start = first + row * row_step;
    if (column_step == 1) return stack.read(start, values);
    std::vector<std::byte> gathered(values.size() * size);
    for (size_t i = 0; i < values.size(); ++i)
      std::memcpy(&gathered[i * size], stack.data + (start + i * column_step) * size, size);
    widen(stack.dtype, gathered.data(), values);
  };
  const auto release = [=] { stack.derivation ? stack.release() : stack.release(stack.bytes(first, span)); };
  return derived_tensor(std::move(spec), stack, {read_row, release});
}

class Unstacker {
 public:
  Unstacker(const Family& family, const std::vector<Tensor>& stored) : family_(family), stored_(stored) {}

  std::vector<Tensor> run() && {
    for (const Tensor& tensor : stored_) {
      if (!unstack(tensor)) tensors_.push_back(tensor);
    }
    return std::move(tensors_);
  }

 private:
  bool unstack(const Tensor& tensor) {
    const size_t place = tensor.name.rfind(kList);
    if (place == std::string::npos) return false;
    const std::string list = tensor.name.substr(0, place + kList.size());
    for (const Stack& stack : kStacks) {
      const std::string name = list + std::string(stack.name);
      if (tensor.name == name && is_dense_float(tensor.dtype)) return add_dense(tensor, stack, list), true;
      if (stack.is_bias || !family_.is_transposed) continue;
      if (tensor.name == name + "_blocks") return add_float4(tensor, name + "_scales", stack, list), true;
      if (tensor.name == name + "_scales") return true;
    }
    return false;
  }

  /// Returns the outputs of one projection.
  size_t expect_stack(const Tensor& tensor, size_t axes, size_t output_axis, const Stack& stack) {
    if (tensor.shape.size() != axes || tensor.elements() == 0 || tensor.shape[output_axis] % stack.parts != 0)
      tensor.fail(fmt::format("has shape {}, which no stack of experts has", format_shape(tensor.shape)),
                  kSaveAgain);
    experts_ += tensor.rows();
    if (experts_ > kStacks.size() * kMaxExperts)
      tensor.fail(fmt::format("brings the experts to more than {}", kMaxExperts), kSaveAgain);
    return tensor.shape[output_axis] / stack.parts;
  }

  void add_dense(const Tensor& tensor, const Stack& stack, const std::string& list) {
    const bool takes_turns = family_.is_transposed;
    if (takes_turns && tensor.derivation)
      tensor.fail("is float8, which this family's experts cannot be", kSaveAgain);
    const size_t outputs =
        expect_stack(tensor, stack.is_bias ? 2 : 3, takes_turns && !stack.is_bias ? 2 : 1, stack);
    const size_t inputs = tensor.columns() / outputs / stack.parts;
    for (size_t expert = 0; expert < tensor.rows(); ++expert) {
      for (size_t part = 0; part < stack.parts; ++part) {
        const TensorSpec spec{stack.member(family_, list, expert, part), tensor.dtype,
                              stack.is_bias ? Shape{outputs} : Shape{outputs, inputs}};
        const size_t first = expert * tensor.columns() + part * (takes_turns ? 1 : outputs * inputs);
        tensors_.push_back(!takes_turns ? strided(spec, tensor, first, inputs, 1)
                           : stack.is_bias
                               ? strided(spec, tensor, first, 0, stack.parts)
                               : strided(spec, tensor, first, stack.parts, stack.parts * outputs));
      }
    }
  }

  void add_float4(const Tensor& blocks, const std::string& scales_name, const Stack& stack,
                  const std::string& list) {
    const size_t outputs = expect_stack(blocks.expect_dtype(DType::U8), 4, 1, stack);
    const auto scales = std::ranges::find(stored_, scales_name, &Tensor::name);
    if (scales == stored_.end()) blocks.fail("has no _scales beside it", kSaveAgain);
    const Shape& shape = blocks.shape;
    blocks.expect_shape({shape[0], shape[1], shape[2], kFloat4Block / 2});
    scales->expect_dtype(DType::U8).expect_shape({shape[0], shape[1], shape[2]});
    for (size_t expert = 0; expert < shape[0]; ++expert) {
      for (size_t part = 0; part < stack.parts; ++part) {
        tensors_.push_back(float4_rows(stack.member(family_, list, expert, part), blocks, *scales,
                                       expert * shape[1] + part, outputs, stack.parts));
      }
    }
  }

  const Family& family_;
  const std::vector<Tensor>& stored_;
  std::vector<Tensor> tensors_;
  size_t experts_ = 0;
};

/// Reads a stack an expert at a time, since a row of a transposed one has a value from every row of its
/// members.
class Stacker {
 public:
  Stacker(std::vector<Tensor> members, size_t parts, bool takes_turns)
      : members_(std::move(members)), parts_(parts), takes_turns_(takes_turns) {}

  Shape shape() const {
    const Tensor& first = members_.front();
    Shape shape = {members_.size() / parts_, parts_ * first.rows()};
    if (first.shape.size() > 1) shape.insert(shape.end() - (takes_turns_ ? 1 : 0), first.columns());
    return shape;
  }

  void read_row(size_t row, std::span<float> values) {
    const std::scoped_lock lock(mutex_);
    const size_t size = parts_ * members_.front().elements();
    const size_t expert = row * values.size() / size;
    if (values_.empty() || expert != expert_) load(expert);
    std::copy_n(&values_[row * values.size() % size], values.size(), values.begin());
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    values_ = std::vector<float>();
  }

 private:
  void load(size_t expert) {
    const size_t outputs = members_.front().rows();
    const size_t inputs = members_.front().columns();
    values_.resize(parts_ * outputs * inputs);
    for (size_t part = 0; part < parts_; ++part) {
      const std::vector<float> member = members_[expert * parts_ + part].floats();
      for (size_t output = 0; output < outputs; ++output) {
        for (size_t input = 0; input < inputs; ++input) {
          const size_t i = output * inputs + input;
          values_[takes_turns_ ? (input * outputs + output) * parts_ + part : part * member.size() + i] =
              member[i];
        }
      }
    }
    expert_ = expert;
  }

  std::vector<Tensor> members_;
  size_t parts_;
  bool takes_turns_;
  std::mutex mutex_;
  size_t expert_ = 0;
  std::vector<float> values_;
};

}  // namespace

void unstack_experts(std::vector<Tensor>& tensors, std::string_view type) {
  if (const Family* family = find_family(type)) tensors = Unstacker(*family, tensors).run();
}

bool needs_stacked_experts(std::string_view type) {
  const Family* family = find_family(type);
  return family != nullptr && family->loads_only_stacks;
}

void stack_experts(std::vector<Tensor>& tensors, std::string_view type) {
  if (!needs_stacked_experts(type)) return;
  const Family& family = *find_family(type);
  std::map<std::string, Tensor> loose;
  std::set<std::string> lists;
  for (const Tensor& tensor : tensors) {
    const size_t place = tensor.name.rfind(kList);
    if (place == std::string::npos) continue;
    lists.insert(tensor.name.substr(0, place + kList.size()));
    loose.emplace(tensor.name, tensor);
  }
  std::erase_if(tensors, [&](const Tensor& tensor) { return loose.contains(tensor.name); });
  for (const std::string& list : lists) {
    for (const Stack& stack : kStacks) {
      std::vector<Tensor> members;
      while (auto entry = loose.extract(
                 stack.member(family, list, members.size() / stack.parts, members.size() % stack.parts))) {
        members.push_back(std::move(entry.mapped()));
        members.back().expect_dense_float().expect_shape(members.front().shape);
      }
      if (members.empty()) continue;
      if (members.size() % stack.parts != 0)
        members.back().fail("has no up projection beside it", kSaveAgain);
      const Tensor origin = members.front();
      const auto stacker = std::make_shared<Stacker>(std::move(members), stack.parts, family.is_transposed);
      tensors.push_back(derived_tensor(
          {list + std::string(stack.name), origin.dtype, stacker->shape()}, origin,
          {std::bind_front(&Stacker::read_row, stacker), std::bind_front(&Stacker::release, stacker)}));
    }
  }
  for (auto& [name, tensor] : loose) tensors.push_back(std::move(tensor));
}

}  // namespace bitfold
