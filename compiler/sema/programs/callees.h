#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <set>
#include "compiler/sema/context.h"

namespace tkw::sema {

/// Finds the kernels and programs that programs call, and checks each once for each way in which it is called.
class Callees {
 public:
  struct Callee {
    int number = 0;  ///< Among `Checked::stages` or `Checked::programs`.
    Signature signature;
  };

  Callees(Session& session, const Input& input, Checked& checked)
      : session_(session), input_(input), checked_(checked) {}

  /// Checks a program of the main file.
  void export_program(const syntax::Kernel& source);

  /// One of the main file, or else the only one of that name among its imports. A file sees its own first.
  const syntax::Kernel& find(Context& caller, const syntax::Name& name) const;
  /// What is called if a call of `source` leaves out those of its optional tensors.
  const syntax::Kernel& form_of(const syntax::Kernel& source, const std::set<std::string>& absent);
  /// The kernel that an assignment to a view of that rank stands for. It takes `x` and writes `y`.
  const syntax::Kernel& assignment(size_t rank, bool from_tensor);
  /// Rejects the call if the callee has an error.
  const Callee& specialise(Context& caller, const syntax::Kernel& source, const Specialisation& specialisation,
                           SourceLoc call);

 private:
  std::optional<Callee> check(const syntax::Kernel& source, const Specialisation* specialisation);

  Session& session_;
  const Input& input_;
  Checked& checked_;
  std::map<std::pair<const syntax::Kernel*, std::string>, std::optional<Callee>> specialised_;
  std::map<std::pair<size_t, bool>, syntax::File> assignments_;
  std::map<std::pair<const syntax::Kernel*, std::set<std::string>>, syntax::Kernel> forms_;
  std::vector<const syntax::Kernel*> in_progress_;
};

}  // namespace tkw::sema
