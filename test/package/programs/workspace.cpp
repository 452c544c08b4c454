// Launches the program of twice.tkw with each kind of workspace, and prints what comes of it.
#include <cstdio>
#include <vector>

#include "twice.tkw.h"

int main() {
  std::vector<float> x(1000, 1);
  std::vector<float> y(1000);
  const tkw::Tensor<float, 1> from(tkw::kCpu, x.data(), {1000});
  const tkw::Tensor<float, 1> to(tkw::kCpu, y.data(), {1000});
  const auto launch = [&](tkw::Workspace workspace) {
    y.assign(y.size(), 0);
    try {
      kernels::twice(from, to, nullptr, workspace);
    } catch (const tkw::Error& error) {
      std::printf("%s: ", error.what());
    }
    std::printf("%g\n", y.back());
  };

  const size_t size = kernels::twice_workspace_size(from, to);
  std::vector<char> memory(size + 1);
  launch({});
  launch({memory.data() + 1, size});
  launch({memory.data(), size - 1});
  launch({x.data(), size});
}
