#include "backends/cpu/products/bfloat16_tokens.h"

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/products/row_tasks.h"

namespace bitfold {

MatrixView<const BFloat16> bfloat16_tokens(ConstFloats x, Runtime& runtime) {
  thread_local Buffer<BFloat16> buffer;
  const size_t columns = round_up(x.columns, kSquareSide);
  const size_t stride = token_stride(columns * sizeof(BFloat16)) / sizeof(BFloat16);
  BFloat16* tokens = buffer.scratch(round_up(x.rows, kSquareSide) * stride).data();
  for_each_token(runtime.pool, x.rows, [&](size_t token) {
    bfloat16_kernels(runtime.isa)->round(x.row(token), tokens + token * stride);
  });
  return {tokens, x.rows, columns, stride};
}

}  // namespace bitfold
