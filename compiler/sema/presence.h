#pragma once

#include <string_view>

#include "compiler/sema/context.h"

/// How the conjuncts of `where` apply to the operations in a loop.
namespace tkw::sema {

/// The conjuncts that apply to an operation over the dimensions `span`. It reduces or writes `along` some of them,
/// and is rejected if that cuts across a conjunct. `what` is as in "reduction over".
std::vector<ValueId> conjuncts_for(Context& context, DimSet span, DimSet along = {}, std::string_view what = {});

/// Their conjunction, `true` if there is none.
ValueId presence(Context& context, DimSet span, DimSet along = {}, std::string_view what = {});

/// Rejects a conjunct with any of `dims`, for an operation that cannot leave elements out. `what` is as in "`sort`".
void expect_no_conjunct(Context& context, DimSet dims, std::string_view what);

/// `x` where `present`, and elsewhere `otherwise`.
ValueId select_present(Context& context, ValueId present, ValueId x, ValueId otherwise);

/// The conjuncts of a condition, but for those that are constantly true.
std::vector<ValueId> split_conjuncts(Context& context, ValueId condition);

}  // namespace tkw::sema
