#include "runtime/c/program_launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "runtime/launch/describe.h"
#include "runtime/launch/overlap.h"

namespace tkw::api {
namespace {

constexpr size_t kMostWorkspaces = 8;
/// A graph takes as long to make as some tens of launches, so only a launch that keeps coming back gets one.
constexpr int kRunsBeforeGraph = 4;
constexpr size_t kLeastStepsInGraph = 2;

uint64_t aligned(uint64_t address) {
  return (address + program::kAlignment - 1) / program::kAlignment * program::kAlignment;
}

void run_all(const std::vector<Launch>& launches, void* stream) {
  for (const Launch& launch : launches) launch.run(stream);
}

}  // namespace

ProgramLaunch::ProgramLaunch(Signature signature, Binding binding, program::Plan plan, std::shared_ptr<Device> device,
                             std::shared_ptr<cuda::Gpu> gpu)
    : device_(std::move(device)),
      gpu_(std::move(gpu)),
      signature_(std::move(signature)),
      binding_(std::move(binding)),
      plan_(std::move(plan)) {}

size_t ProgramLaunch::workspace_bytes() const {
  return plan_.workspace_bytes > 0 ? plan_.workspace_bytes + program::kAlignment : 0;
}

const std::string& ProgramLaunch::text() const {
  const std::scoped_lock lock(mutex_);
  if (!text_) text_ = plan_.text();
  return *text_;
}

void ProgramLaunch::check(Workspace workspace) const {
  if (workspace.bytes < workspace_bytes()) {
    throw ArgumentError(fmt::format("the workspace has {} bytes, but with these arguments {} needs {}", workspace.bytes,
                                    signature_.name, workspace_bytes()));
  }
  const auto used = TensorView::dense(reinterpret_cast<uint64_t>(workspace.address), Element::U8,
                                      std::array{static_cast<int64_t>(workspace_bytes())});
  for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
    if (signature_.parameters[i].is_tensor && overlap(binding_.tensor(i), used) != Overlap::No)
      refuse_argument(signature_, i, "overlaps the workspace");
  }
}

void ProgramLaunch::run(void* stream, Workspace workspace) const {
  if (workspace.address != nullptr) check(workspace);
  if (!gpu_) {
    std::vector<std::byte> own(workspace.address == nullptr ? workspace_bytes() : 0);
    const uint64_t start = aligned(reinterpret_cast<uint64_t>(own.empty() ? workspace.address : own.data()));
    const std::vector<Launch> launches = plan_.launches(device_, start);
    if (plan_.workspace_bytes > 0) std::memset(reinterpret_cast<void*>(start), program::kPoison, plan_.workspace_bytes);
    return run_all(launches, stream);
  }
  if (plan_.workspace_bytes == 0) return run_on_gpu(stream, 0);
  if (workspace.address != nullptr) return run_on_gpu(stream, aligned(reinterpret_cast<uint64_t>(workspace.address)));
  std::unique_lock lock(mutex_);
  if (!pool_) pool_ = cuda::Pool::of(gpu_);
  lock.unlock();
  const cuda::Pool::Loan loan(*pool_, static_cast<int64_t>(workspace_bytes()), stream);
  run_on_gpu(stream, aligned(loan.address()));
}

std::shared_ptr<ProgramLaunch::Placed> ProgramLaunch::placed_at(uint64_t workspace) const {
  const auto found = std::ranges::find(recent_, workspace, &Placed::workspace);
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return recent_.front();
  }
  auto placed = std::make_shared<Placed>();
  placed->workspace = workspace;
  placed->launches = plan_.launches(device_, workspace);
  if (recent_.size() == kMostWorkspaces) recent_.pop_back();
  return recent_.emplace_front(std::move(placed));
}

void ProgramLaunch::run_on_gpu(void* stream, uint64_t workspace) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Placed> placed = placed_at(workspace);
  const bool may_be_graph = placed->launches.size() >= kLeastStepsInGraph && !cuda::is_capturing(*gpu_, stream);
  if (may_be_graph && !placed->graph && ++placed->runs > kRunsBeforeGraph)
    placed->graph.emplace(gpu_, [&](void* capturing) { run_all(placed->launches, capturing); });
  if (may_be_graph && placed->graph) return placed->graph->launch(stream);
  lock.unlock();
  run_all(placed->launches, stream);
}

}  // namespace tkw::api
