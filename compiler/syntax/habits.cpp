#include "compiler/syntax/habits.h"

#include <algorithm>
#include <vector>

namespace tkw::syntax {
namespace {

struct Habit {
  std::vector<std::string_view> names;
  std::string_view answer;
};

const std::vector<Habit>& habits() {
  static const std::vector<Habit> kHabits = {
      {{"range", "arange", "iota"}, "`@N` is the positions along `N`"},
      {{"program_id", "blockIdx", "pid"}, "`@N` is this workgroup's positions along `N`, and `group(N)` its number"},
      {{"threadIdx", "__syncthreads", "barrier"}, "a kernel works on whole tiles; threads and barriers are derived"},
      {{"load", "store"}, "a tensor's name reads its current tile, and `y = v;` writes it"},
      {{"where", "select"}, "write `c ? a : b`"},
      {{"maximum", "minimum", "fmax", "fmin"}, "write `max(a, b)` or `min(a, b)`"},
      {{"matmul", "einsum"}, "write `dot(a, b, K)`, naming the dimensions to sum over"},
      {{"trans", "transpose", "permute"}, "dimensions match by name and have no order, so use the tile as it is"},
      {{"zeros", "full", "ones", "zeros_like"}, "a declared type broadcasts, as in `var acc: f32[M, N] = 0;`"},
      {{"mean"}, "write `sum(x, N) / N`"},
      {{"relu"}, "write `max(x, 0)`"},
      {{"cdiv"}, "write `ceil_div(a, b)`"},
      {{"len", "shape", "size", "numel"}, "a dimension's name is its extent"},
      {{"rand", "random"}, "write `uniform(seed, n)`"},
      {{"randn"}, "write `normal(seed, n)`"},
      {{"randint"}, "write `random_bits(seed, n)`"},
      {{"umulhi"}, "write `mulhi(a, b)`"},
      {{"atomic_cas", "atomicCAS"}, "write `let old = atomic y = v expecting e;`"},
      {{"atomic_xchg", "atomicExch"}, "write `let old = atomic y = v;`"},
      {{"atomic_add", "atomicAdd", "atomic_max", "atomic_min"}, "write `atomic y += v;`, or `max=` or `min=`"},
      {{"reshape", "view", "flatten"}, "declare the new dimensions and subscript with them, as in `x[N: @I * J + @J]`"},
      {{"broadcast_to", "expand_dims", "unsqueeze", "None"}, "operands broadcast by the names of their dimensions"},
      {{"to", "astype", "cast"}, "convert by calling the type, as in `f32(x)`"},
      {{"dtype"}, "name the type in the kernel's list, as in `kernel k<T = f16>(x: T[N])`"},
      {{"softmax"}, "write `let e = exp(x - amax(x, N));`, and then `e / sum(e, N)`"},
      {{"True", "False"}, "write `true` or `false`"},
      {{"float", "float32", "fp32"}, "the type is `f32`"},
      {{"double", "float64", "fp64"}, "the type is `f64`"},
      {{"half", "float16", "fp16"}, "the type is `f16`"},
      {{"bfloat16"}, "the type is `bf16`"},
      {{"int", "int32"}, "the type is `i32`"},
      {{"long", "int64"}, "the type is `i64`"},
  };
  return kHabits;
}

}  // namespace

std::string_view answer_habit(std::string_view name) {
  for (const Habit& habit : habits()) {
    if (std::ranges::count(habit.names, name) != 0) return habit.answer;
  }
  return {};
}

}  // namespace tkw::syntax
