#include "backends/cpu/sublayers/body.h"

#include <algorithm>

namespace bitfold {

void Batch::assign(std::span<const Run> new_runs, Floats new_states, std::span<const Rope> ropes) {
  runs.assign(new_runs.begin(), new_runs.end());
  states = new_states;
  places.clear();
  for (const Run& run : runs) {
    const size_t end = run.position + run.length;
    for (size_t position = run.position; position < end; ++position)
      places.push_back({static_cast<PagedCache*>(run.cache), position, end});
  }
  angles.clear();
  for (const Rope& rope : ropes) angles.push_back(angles_of(rope, runs));
}

void Batch::drop(size_t tokens, std::span<const Rope> ropes) {
  const Floats rest = states.slice_rows(tokens, states.rows - tokens);
  std::vector<Run> shorter = runs;
  for (Run& run : shorter) {
    const size_t dropped = std::min(tokens, run.length);
    run.position += dropped;
    run.length -= dropped;
    tokens -= dropped;
  }
  assign(shorter, rest, ropes);
}

}  // namespace bitfold
