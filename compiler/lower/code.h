#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace tkw::lower {

using Word = llvm::Value*;
using Words = std::vector<Word>;

/// An `IRBuilder` that also writes PTX instructions and structured control flow.
///
/// What is cached while a branch or a loop is being written does not dominate what follows it. Whoever caches says
/// how to forget with `on_leaving`.
class Code : public llvm::IRBuilder<> {
 public:
  using IRBuilder::IRBuilder;

  Word i32(int64_t number) { return getInt32(static_cast<uint32_t>(number)); }
  Word i64(int64_t number) { return getInt64(static_cast<uint64_t>(number)); }

  /// Inline PTX that keeps its place among all other effects. `$0`, `$1`, … are the results, then the operands.
  /// Each of `updated` gives a further, leading result, which starts with that value.
  Words ptx(const std::string& text, std::span<const Word> operands = {}, std::span<llvm::Type* const> results = {},
            std::span<const Word> updated = {});
  void ptx(const std::string& text, std::initializer_list<Word> operands) { ptx(text, std::span(operands)); }
  /// `ptxas` schedules no instruction across this one, which only counts an event for profilers.
  void keep_order() { ptx("pmevent 0;", {}); }
  /// Inline PTX that is a function of its operands.
  Word pure_ptx(const std::string& text, std::span<const Word> operands, llvm::Type* result);
  Words pure_ptx(const std::string& text, std::span<const Word> operands, std::span<llvm::Type* const> results) {
    return call_assembly(text, operands, results, {}, false);
  }
  /// Reads an i32 special register, such as "tid.x", that stays below `limit`.
  Word special_register(const std::string& name, uint32_t limit);

  /// An i32 0 that `ptxas` cannot see through, so that it does not merge what is computed from it with an earlier copy.
  /// A grid has only one dimension.
  Word hidden_zero() { return special_register("ctaid.y", UINT16_MAX); }
  /// An i32 as lane 0 has it. `ptxas` knows that the result is uniform, and nothing else about it.
  Word from_first_lane(Word word);
  /// A place to load from and store to, which holds `initial` from the start of the entry.
  Word variable(Word initial);

  /// These two fold a constant operand.
  Word both(Word a, Word b);
  Word either(Word a, Word b);

  /// Gives what `then` returns, or `otherwise` where the condition is false.
  Words when(Word condition, const std::function<Words()>& then, const Words& otherwise);
  void when(Word condition, const std::function<void()>& then);
  /// As `when`, for pure work that LLVM must not turn into selections.
  Words seldom(Word condition, const std::function<Words()>& then, const Words& otherwise);
  Words branch(Word condition, const std::function<Words()>& then, const std::function<Words()>& otherwise);
  /// Repeats `body` while `test` holds, and gives the state that ended it.
  Words loop(const Words& initial, const std::function<Word(const Words&)>& test,
             const std::function<Words(const Words&)>& body);
  /// Counts an i32 up from `begin` to before `end`.
  void count(Word begin, int end, Word step, const std::function<void(Word)>& body);

  /// Runs `body`, and then forgets what it cached.
  Words scoped(const std::function<Words()>& body);
  void on_leaving(std::function<void()> forget) { forgetting_.push_back(std::move(forget)); }

 private:
  llvm::BasicBlock* new_block();
  Words call_assembly(const std::string& text, std::span<const Word> operands, std::span<llvm::Type* const> results,
                      std::span<const Word> updated, bool effects);

  std::vector<std::function<void()>> forgetting_;
};

/// Whether `condition` is that constant.
bool is_always(Word condition, bool truth);

/// As in `{$2, $3, $4}`.
std::string operand_list(size_t first, size_t count);

}  // namespace tkw::lower
