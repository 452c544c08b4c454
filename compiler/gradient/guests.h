#pragma once

#include <span>
#include <vector>

#include "compiler/gradient/work.h"

namespace tkw::gradient {

/// Two stages may compute the same large tiles from products, and fold them along different sides. One of them, the
/// *host*, can then do the folds of the other, its *guest*: each workgroup adds its part of those to a temp.
///
///     grad_k = dot(d_s, q, M);                         atomic sums += dot(d_s, k, N);
///     and                                  become      grad_k = dot(d_s, q, M);
///     grad_q = dot(d_s, k, N) * scale;                 and later     grad_q = sums * scale;
///
/// This finds such a pair among stages that are in the order to run, and makes temps of the guest's folds. It gives
/// the effects that the host then has, or none if there is no pair.
std::vector<OpId> take_in_guest(Algebra& b, Storage& storage, std::span<const Work> stages);

}  // namespace tkw::gradient
