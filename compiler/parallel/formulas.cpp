#include "compiler/parallel/formulas.h"

namespace tkw::parallel {

std::vector<Formula> definitions_in(const ir::Kernel& kernel) {
  std::vector<Formula> all;
  for (const ir::Dim& dim : kernel.dims) {
    if (dim.twin_of) all.push_back(Formula::leaf(Formula::Kind::Extent, dim.twin_of.index));
    for (const auto* formula : {&dim.extent, &dim.split_by, &dim.split_into, &dim.step_by, &dim.derived_step}) {
      if (*formula) all.push_back(**formula);
    }
  }
  return all;
}

std::vector<Formula> definitions_in(const Signature& signature) {
  std::vector<Formula> all;
  for (const Dimension& dim : signature.dims) {
    if (dim.extent) all.push_back(*dim.extent);
  }
  return all;
}

std::vector<Formula> assumptions_of(const ir::Kernel& kernel) {
  std::vector<Formula> all;
  all.reserve(kernel.assumptions.size());
  for (const ir::Condition& assumption : kernel.assumptions) all.push_back(assumption.formula);
  return all;
}

std::vector<Formula> offsets_of(const program::Reindex& step) {
  std::vector<Formula> all;
  for (const program::Reindex::Source& source : step.sources) {
    all.push_back(source.start);
    for (const program::Reindex::Term& term : source.terms) all.push_back(term.step);
  }
  return all;
}

}  // namespace tkw::parallel
