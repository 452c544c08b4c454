#pragma once

#include <string_view>

namespace tkw::sema {

/// What `import "std.tkw";` reads if no folder has such a file. The compiler knows none of its functions by name.
inline constexpr std::string_view kStandardName = "std.tkw";
inline constexpr std::string_view kStandardLibrary =
    R"(// The maximum, or 0 where there is nothing above minus infinity.
fn finite_max(x, D) {
  let top = amax(x, D);
  return top == -inf ? 0 : top;
}

fn softmax(x, D) {
  let e = exp(x - finite_max(x, D));
  let total = sum(e, D);
  return total == 0 ? 0 : e / total;
}

fn logsumexp(x, D) {
  let top = finite_max(x, D);
  return top + log(sum(exp(x - top), D));
}

fn log_softmax(x, D) {
  let shifted = x - finite_max(x, D);
  return shifted - log(sum(exp(shifted), D));
}

fn mean(x, D) { return sum(x, D) / (1.0 * D); }

fn variance(x, D) {
  let centred = x - mean(x, D);
  return mean(centred * centred, D);
}

fn rms_norm(x, D, eps) { return x * rsqrt(mean(x * x, D) + eps); }
fn layer_norm(x, D, eps) { return rms_norm(x - mean(x, D), D, eps); }

fn relu(x) { return with_derivative(max(x, 0), x > 0 ? x : 0, 1); }
fn silu(x) { return x * sigmoid(x); }
fn gelu(x) { return 0.5 * x * (1 + erf(x * 0.7071067811865476)); }
)";

}  // namespace tkw::sema
