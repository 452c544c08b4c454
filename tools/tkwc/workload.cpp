#include "tools/tkwc/workload.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <deque>

#include "runtime/launch/describe.h"
#include "runtime/module/error.h"
#include "runtime/module/files.h"
#include "tools/tkwc/data/npy.h"
#include "tools/tkwc/data/random.h"
#include "tools/tkwc/items.h"
#include "tools/tkwc/messages.h"

namespace tkw::tool {
namespace {

constexpr int kScalarAttempts = 200;

template <typename Item>
int index_of(const std::vector<Item>& items, const std::string& name, std::string_view what, const Signature& kernel) {
  std::vector<std::string_view> names;
  for (const Item& item : items) {
    if (item.name == name) return static_cast<int>(names.size());
    names.push_back(item.name);
  }
  throw Error(fmt::format("{} has no {} '{}': it has {}", kernel.name, what, name,
                          names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
}

int parameter_named(const Signature& signature, const std::string& name) {
  return index_of(signature.parameters, name, "parameter", signature);
}

template <typename T>
std::optional<T> parse_all(std::string_view text) {
  T value{};
  const auto [end, code] = std::from_chars(text.data(), text.data() + text.size(), value);
  return code == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

Number parse_scalar(const Signature& signature, int parameter, const std::string& text) {
  const Element element = signature.parameters[parameter].element;
  if (text == "true" || text == "false") return int64_t{text == "true"};
  if (const auto integer = parse_all<int64_t>(text); integer && !is_float(element)) return *integer;
  if (const auto bits = parse_all<uint64_t>(text); bits && element == Element::U64) return static_cast<int64_t>(*bits);
  if (const auto real = parse_all<double>(text)) return *real;
  if (text.ends_with(".npy")) {
    const NpyFile file(text);
    if (std::ranges::count(file.shape(), 1) == std::ssize(file.shape())) return file.at(0, element);
  }
  refuse_argument(signature, parameter, fmt::format("is a scalar, but '{}' is not a number", text));
}

class Builder {
 public:
  Builder(const Signature& signature, const Options& options, int item = 0)
      : signature_(signature), options_(options), item_(item), random_(options.seed), sizes_(signature.dims.size()) {
    workload_.scalars.resize(signature.parameters.size());
    check_names();
    for (const auto& [name, size] : options_.sizes)
      sizes_[index_of(signature_.dims, name, "dimension", signature_)] = size;
  }

  Workload build() && {
    for (const auto& [name, value] : options_.inputs) read_input(parameter_named(signature_, name), value);
    options_.command == Command::Run ? require_inputs() : draw_scalars();
    const std::vector<std::optional<int64_t>> extents =
        infer_extents(with_item_names(signature_, item_), workload_.arguments(), sizes_);
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      const bool is_needed = item_ == 0 ? parameter(i).is_tensor : parameter(i).is_list;
      if (is_needed && !workload_.tensors.contains(i)) make_tensor(i, extents);
    }
    return std::move(workload_);
  }

  Binding imagine() const {
    constexpr uint64_t kTensorSpacing = uint64_t{1} << 48;  // Tensors at one address would get a slower variant.
    const std::vector<std::optional<int64_t>> extents = infer_extents(signature_, workload_.scalars, sizes_);
    Binding binding{.arguments = workload_.scalars};
    for (const auto& extent : extents) binding.extents.push_back(extent.value_or(0));
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      if (!parameter(i).is_tensor) continue;
      TensorView view = placed_view(parameter(i), shape(i, extents), placement(i));
      view.address = (i * kTensorSpacing) + (static_cast<uint64_t>(placement(i).offset) * storage_bytes(view.element));
      normalise_strides(view);
      view.element = parameter(i).element;
      binding.arguments[i] = view;
    }
    return binding;
  }

 private:
  const Parameter& parameter(int i) const { return signature_.parameters[i]; }

  void check_names() const {
    for (const auto& [name, path] : options_.outputs) {
      const int i = parameter_named(signature_, name);
      if (parameter(i).access == Access::In) refuse_argument(signature_, i, "is not written, so --out cannot name it");
    }
    for (const auto& [name, view] : options_.views) {
      const int i = parameter_named(signature_, name);
      if (!parameter(i).is_tensor) refuse_argument(signature_, i, "is a scalar, so --view cannot name it");
    }
  }

  Placement placement(int i) const {
    const auto found = options_.views.find(parameter(i).name);
    return found != options_.views.end() ? found->second : Placement{};
  }

  void read_input(int i, const std::string& value) {
    if (!parameter(i).is_tensor) {
      workload_.scalars[i] = parse_scalar(signature_, i, value);
      return;
    }
    const NpyFile file(value);
    Placement placed = placement(i);
    // A list may flatten the tensor, which needs its rows in order.
    if (!placed.strides && file.shape().size() == parameter(i).dims.size()) placed.strides = file.strides();
    if (!file.copy_to(workload_.tensors.try_emplace(i, parameter(i), file.shape(), placed).first->second)) {
      refuse_argument(signature_, i, fmt::format("has a view that puts different values of '{}' in one place", value));
    }
  }

  bool is_open(int i) const {
    return !options_.inputs.contains(parameter(i).name) && !parameter(i).value && parameter(i).access != Access::Out;
  }

  void require_inputs() const {
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      if (!is_open(i)) continue;
      const std::string_view form = parameter(i).is_tensor ? "FILE.npy" : "NUMBER";
      const Signature named = with_item_names(signature_, item_);
      refuse_argument(named, i, fmt::format("is missing: give it with --in {}={}", named.parameters[i].name, form));
    }
  }

  bool assumptions_hold() const try {
    Binding binding{.arguments = workload_.scalars};
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      if (parameter(i).value && !options_.inputs.contains(parameter(i).name))
        binding.arguments[i] = *parameter(i).value;
    }
    for (const auto& extent : infer_extents(signature_, workload_.arguments(), sizes_)) {
      binding.extents.push_back(extent.value_or(0));
    }
    return std::ranges::all_of(signature_.assumptions, [&](const Formula& f) { return is_true(binding.evaluate(f)); });
  } catch (const Error&) {
    return false;
  }

  /// If no draw will do, the launch reports what the last one fails.
  void draw_scalars() {
    std::vector<int> open;
    for (int i = 0; i < std::ssize(signature_.parameters); ++i) {
      if (!parameter(i).is_tensor && is_open(i)) open.push_back(i);
    }
    for (int attempt = 0; attempt < kScalarAttempts && !open.empty(); ++attempt) {
      for (const int i : open) workload_.scalars[i] = random_.scalar(parameter(i).element);
      if (assumptions_hold()) break;
    }
    for (const int i : open) {
      const Number& value = std::get<Number>(workload_.scalars[i]);
      print_message("note", fmt::format("using --in {}={}", parameter(i).name, to_string(value)));
    }
  }

  std::vector<int64_t> shape(int i, const std::vector<std::optional<int64_t>>& extents) const {
    for (const int dim : parameter(i).dims) {
      if (extents[dim]) continue;
      throw Error(fmt::format("no input gives the extent of {0}, which '{1}' needs: give it with --size {0}=EXTENT",
                              signature_.dims[dim].name, parameter(i).name));
    }
    return shape_of(signature_, i, extents);
  }

  void make_tensor(int i, const std::vector<std::optional<int64_t>>& extents) {
    HostTensor& tensor = workload_.tensors.try_emplace(i, parameter(i), shape(i, extents), placement(i)).first->second;
    if (parameter(i).access != Access::Out) {
      std::vector<int64_t> known;
      for (const auto& extent : extents) known.push_back(extent.value_or(0));
      const auto scattered = [](const Parameter& other) { return other.access == Access::Out && other.subscripted; };
      random_.fill(tensor, known, std::ranges::any_of(signature_.parameters, scattered));
    } else if (options_.command == Command::Run || tensor.element() == Element::Bool) {
      tensor.fill(int64_t{0});
    } else if (is_float(tensor.element())) {
      tensor.fill(std::nan(""));
    }
  }

  const Signature& signature_;
  const Options& options_;
  int item_;
  RandomData random_;
  std::vector<std::optional<int64_t>> sizes_;
  Workload workload_;
};

}  // namespace

std::vector<Argument> Workload::arguments() const {
  std::vector<Argument> all = scalars;
  for (const auto& [parameter, tensor] : tensors) all[parameter] = tensor.view();
  return all;
}

Workload make_workload(const Signature& signature, const Options& options) {
  std::vector<Options> items = options_of_items(signature, options);
  Workload all = Builder(signature, items[0]).build();
  const auto count = static_cast<int>(signature.parameters.size());
  all.scalars.resize(items.size() * count);
  for (int item = 1; item < std::ssize(items); ++item) {
    for (int i = 0; i < count; ++i) {
      if (const auto* drawn = std::get_if<Number>(&all.scalars[i]))
        items[item].inputs.try_emplace(signature.parameters[i].name, to_string(*drawn));
    }
    for (auto& [i, tensor] : Builder(signature, items[item], item).build().tensors) {
      if (signature.parameters[i].is_list) all.tensors.emplace((item * count) + i, std::move(tensor));
    }
  }
  return all;
}

Binding imagine_tensors(const Signature& signature, const Options& options) {
  return Builder(signature, options).imagine();
}

void check_guards(const Signature& signature, const Workload& before, const Workload& after) {
  for (const auto& [index, tensor] : after.tensors) {
    const Parameter parameter = parameter_at(signature, index);
    if (parameter.access == Access::In) {
      if (std::memcmp(tensor.bytes().data(), before.tensors.at(index).bytes().data(), tensor.bytes().size()) != 0) {
        throw Error(fmt::format("{} wrote in or around '{}', which it may only read", signature.name, parameter.name));
      }
    } else if (const std::optional<int64_t> offset = tensor.broken_guard()) {
      throw Error(fmt::format("{} wrote outside '{}', {} bytes from its first element", signature.name, parameter.name,
                              *offset));
    }
  }
}

void save_outputs(const Signature& signature, const Workload& workload, const Options& options) {
  std::deque<PendingFile> files;
  for (const auto& [name, path] : options.outputs) {
    files.emplace_back(path == "-" ? "/dev/stdout" : path, to_npy(workload.tensors.at(number_of(signature, name))));
  }
  for (PendingFile& file : files) file.commit();
}

}  // namespace tkw::tool
