#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "compiler/explain/render.h"
#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

using Cells = std::vector<std::string>;

class TextWriter {
 public:
  explicit TextWriter(const Sources& sources) : sources_(sources) {}

  std::string write(const ProgramReport& program) {
    out_ = fmt::format("{} {}\n", program.name, program.headline);
    for (const Section& each : program.sections) section(each);
    return out_;
  }

  std::string write(const KernelReport& kernel) {
    out_ = fmt::format("{} {}\n", kernel.name, kernel.headline);
    section(kernel.summary);
    remarks(kernel);
    for (const Section* each : {&kernel.lines, &kernel.cut, &kernel.symbols, &kernel.candidates, &kernel.choices,
                                &kernel.dimensions, &kernel.values, &kernel.products, &kernel.transfers}) {
      section(*each);
    }
    Section pipeline{"Pipeline", {"step"}};
    outline(kernel.roles, 0, pipeline);
    section(pipeline);
    section(kernel.barriers);
    Section memory{"Shared memory", {"offset", "size", "holds"}};
    for (const auto& [name, offset, bytes, slots] : kernel.allocations) {
      const std::string size = slots > 1 ? fmt::format("{} x {}", slots, bytes_text(bytes / slots)) : bytes_text(bytes);
      memory.rows.push_back({.cells = {std::to_string(offset), size, name}});
    }
    section(memory);
    Section roofline{.title = "Roofline", .note = kRooflineNote};
    for (const Bound& bound : kernel.bounds)
      roofline.rows.push_back({.cells = {bound.resource, time_text(bound.seconds)}});
    section(roofline);
    return out_ + "\n" + kernel.schedule;
  }

 private:
  static void outline(const std::vector<Step>& steps, size_t depth, Section& section) {
    for (const Step& step : steps) {
      section.rows.push_back({step.loc, {std::string(2 * depth, ' ') + step.text}});
      outline(step.body, depth + 1, section);
    }
  }

  void remarks(const KernelReport& kernel) {
    out_ += kernel.remarks.empty() ? "\nMissed fast paths\n  none\n" : "\nMissed fast paths\n";
    for (const passes::Remark& remark : kernel.remarks) {
      out_ += fmt::format("  {}: {}\n    because {}\n", sources_.describe(remark.loc), remark.missed, remark.cause);
      if (!remark.remedy.empty()) out_ += fmt::format("    help: {}\n", remark.remedy);
    }
  }

  void section(const Section& section) {
    if (section.rows.empty()) return;
    out_ += section.title.empty() ? "" : "\n" + section.title + "\n";
    const bool located = std::ranges::any_of(section.rows, [](const Section::Row& row) { return bool(row.loc.file); });
    std::vector<Cells> lines;
    const auto add = [&](Cells cells, const std::string& line) {
      if (located) cells.insert(cells.begin(), line);
      lines.push_back(std::move(cells));
    };
    if (!section.columns.empty()) add(section.columns, "line");
    for (const Section::Row& row : section.rows) add(row.cells, line_text(sources_, row.loc));
    table(lines);
    if (!section.note.empty()) out_ += "  " + section.note + "\n";
  }

  void table(const std::vector<Cells>& lines) {
    std::vector<size_t> widths(lines[0].size());
    for (const Cells& cells : lines) {
      for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
    }
    for (const Cells& cells : lines) {
      std::string line;
      for (size_t i = 0; i < cells.size(); ++i) line += fmt::format("  {:{}}", cells[i], widths[i]);
      out_ += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    }
  }

  const Sources& sources_;
  std::string out_;
};

}  // namespace

std::string line_text(const Sources& sources, SourceLoc loc) {
  if (!loc.file || loc.line == 0) return {};
  if (loc.file.index == 0) return std::to_string(loc.line);
  return fmt::format("{}:{}", std::filesystem::path(sources.path(loc.file)).filename().string(), loc.line);
}

std::string render_text(const Report& report) {
  std::vector<std::string> texts;
  for (const ProgramReport& program : report.programs) texts.push_back(TextWriter(report.sources).write(program));
  for (const KernelReport& kernel : report.kernels) texts.push_back(TextWriter(report.sources).write(kernel));
  return joined(texts, "\n\n");
}

}  // namespace tkw::explain
