#include "compiler/sema/invariance.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/formulas.h"
#include "compiler/ir/structure.h"
#include "compiler/sema/expressions.h"

namespace tkw::sema {
namespace {

class Checker {
 public:
  Checker(Context& context, const syntax::Name& name)
      : context_(context), kernel_(context.kernel), name_(name), dim_(look_up_dim(context, name)) {
    for (DimSet before; std::exchange(before, followers_) != followers_;) {
      for (const DimId id : kernel_.dims.ids()) {
        const ir::Dim& dim = kernel_[id];
        // A ragged extent does not follow its limit.
        if (dim.extent && !dim.ragged && follows(*dim.extent)) followers_.insert(id);
      }
    }
  }

  void run() {
    check_constraints();
    for (const ir::OpId id : structure_.ops()) check(id);
  }

 private:
  [[noreturn]] void refuse(SourceLoc loc, const std::string& why, std::string remedy = {}) {
    context_.fail(Diag::NotInvariant, loc, fmt::format("`{}` cannot be invariant: {}", name_.text, why),
                  std::move(remedy), {{name_.loc, "it is declared invariant here"}});
  }

  bool follows(const Formula& formula) const { return !(ir::extents_in(formula) & followers_).empty(); }

  void check_constraints() {
    const ir::Dim& own = kernel_[dim_];
    if (!own.ragged && own.extent && own.extent->as_integer())
      refuse(own.loc, "its extent is fixed, so the code would be made for that extent", "leave it to the arguments");
    for (const ir::Dim& dim : kernel_.dims) {
      if (dim.twin_of == dim_ || (dim.twin_of && &dim == &own))
        refuse(dim.loc, "a twin pairs its positions with one another");
      if (dim.split_into && follows(*dim.split_into) && &dim != &own)
        refuse(dim.loc, fmt::format("its extent decides how workgroups share `{}`", dim.name),
               "give a number of workgroups that does not mention it");
    }
  }

  void check(ir::OpId id) {
    const ir::Op& op = kernel_[id];
    const auto is_along = [&](DimId dim) { return followers_.contains(dim); };
    const bool names_it = std::ranges::any_of(op.attributes.dims, is_along);
    if (op.code == Opcode::Extent && names_it && !only_checks(op.result()))
      refuse(op.loc, "this depends on its extent", "pass the number as a scalar");
    if (op.code == Opcode::Group && names_it && kernel_[op.attributes.dims[0]].split_into)
      refuse(op.loc, "the workgroup of a position depends on its extent");
    if (op.code == Opcode::For && names_it && !op.results.empty())
      refuse(op.loc, "this loop carries a `var` from one of its positions to the next");
    const bool crosses = op.code == Opcode::Mma
                             ? !((span_of(kernel_, op) - context_.dims(op.result())) & followers_).empty()
                             : names_it && ir::is_across_tile(op.code);
    if (crosses) refuse(op.loc, "this combines its positions", "do that in another kernel");
    if (ir::is_access(op.code)) check_access(op);
    if (op.code == Opcode::Atomic) check_atomic(id);
  }

  /// Whether `value` leads to nothing but assertions and prints.
  bool only_checks(ValueId value) {
    const auto [entry, is_new] = only_checks_.try_emplace(value, false);
    if (!is_new) return entry->second;
    return entry->second = std::ranges::all_of(structure_.users(value), [&](ir::OpId id) {
             const ir::Op& user = kernel_[id];
             if (ir::is_elementwise(user.code)) return only_checks(user.result());
             return user.code == Opcode::Assert || user.code == Opcode::Print;
           });
  }

  /// The axes that an access takes at their own positions.
  DimSet own_axes(const ir::Op& access) const {
    DimSet own;
    for (size_t axis = 0; axis < ir::indices_of(access).size(); ++axis) {
      const DimId dim(kernel_[access.attributes.param].dims[axis]);
      const ir::Op& index = kernel_.def(ir::indices_of(access)[axis]);
      if (index.code == Opcode::Position && index.attributes.dims[0] == dim) own.insert(dim);
    }
    return own;
  }

  void check_access(const ir::Op& access) {
    const Parameter& tensor = kernel_[access.attributes.param];
    if (own_axes(access).contains(dim_)) return;
    if (std::ranges::count(tensor.dims, dim_.index) > 0)
      refuse(access.loc, fmt::format("this may reach other positions of `{}` along it", tensor.name));
    const auto writes_it = [&](ir::OpId id) { return kernel_[id].attributes.param == access.attributes.param; };
    if (access.code == Opcode::Load && std::ranges::any_of(structure_.global_writes(), writes_it))
      refuse(access.loc, fmt::format("this may read what another position has written to `{}`", tensor.name),
             "write it in an earlier kernel");
  }

  void check_atomic(ir::OpId id) {
    const ir::Op& atomic = kernel_[id];
    const Parameter& tensor = kernel_[atomic.attributes.param];
    if (!atomic.results.empty()) refuse(atomic.loc, "the result of an `atomic` depends on the order of workgroups");
    const DimSet own = own_axes(atomic);
    if (!own.contains(dim_))
      refuse(atomic.loc, fmt::format("this combines its positions in `{}`", tensor.name), "do that in another kernel");
    if (atomic.attributes.combiner != Opcode::Add || !is_float(tensor.element)) return;
    DimSet sources = span_of(kernel_, atomic);
    for (const DimId dim : kernel_.grid) sources.insert(dim);
    for (ir::OpId loop = structure_.loop_of(id); loop; loop = structure_.loop_of(loop)) {
      for (const DimId dim : kernel_[loop].attributes.dims) sources.insert(dim);
    }
    if (!own.contains(sources))
      refuse(atomic.loc, "an `atomic` adds floats in any order", "sum them in one workgroup, and write the total");
  }

  Context& context_;
  const ir::Kernel& kernel_;
  const syntax::Name& name_;
  DimId dim_;
  DimSet followers_ = {dim_};  ///< With the dimensions whose extents are defined from its own.
  ir::Structure structure_{kernel_};
  std::map<ValueId, bool> only_checks_;
};

}  // namespace

void check_invariance(Context& context, const syntax::Kernel& source) {
  for (const syntax::Name& name : source.invariants) Context::attempt([&] { Checker(context, name).run(); });
}

}  // namespace tkw::sema
