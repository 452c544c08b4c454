#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "compiler/explain/page.h"
#include "compiler/explain/pictures.h"
#include "compiler/explain/render.h"
#include "compiler/explain/words.h"

namespace tkw::explain {
namespace {

Markup note(std::string_view text) { return tag("p", {{"class", "note"}}, prose(text)); }

Markup outline(const Step& step) {
  Markup body =
      tag("span", {{"data-line", line_key(step.loc)}}, step.kind == Step::Kind::Role ? tag("b", step.text) : step.text);
  for (const Step& inner : step.body) body += outline(inner);
  return tag("div", body);
}

Markup table(const Sources& sources, const Section& section) {
  const bool located = std::ranges::any_of(section.rows, [](const Section::Row& row) { return bool(row.loc.file); });
  Markup head = located ? tag("th", "line") : Markup();
  for (const std::string& column : section.columns) head += tag("th", column);
  Markup rows = section.columns.empty() ? Markup() : tag("tr", head);
  for (const Section::Row& row : section.rows) {
    Markup cells = located ? tag("td", {{"class", "line"}}, line_text(sources, row.loc)) : Markup();
    for (const std::string& cell : row.cells)
      cells += tag(section.columns.empty() && &cell == row.cells.data() ? "th" : "td", prose(cell));
    rows += tag("tr", {{"data-line", line_key(row.loc)}}, cells);
  }
  return tag("table", {{"class", section.columns.empty() ? "" : "data"}}, rows) +
         (section.note.empty() ? Markup() : note(section.note));
}

Markup article(const Sources& sources, const ProgramReport& program) {
  Markup body = tag("h1", program.name + tag("small", program.headline));
  for (const Section& section : program.sections) {
    if (!section.rows.empty())
      body += section.title.empty() ? table(sources, section)
                                    : tag("section", tag("h2", section.title) + table(sources, section));
  }
  return tag("article", body);
}

class ArticleWriter {
 public:
  ArticleWriter(const Sources& sources, const KernelReport& kernel) : sources_(sources), kernel_(kernel) {}

  Markup write() {
    add("Missed fast paths", remarks());
    if (!kernel_.lines.rows.empty()) add(kernel_.lines.title, table(sources_, kernel_.lines));
    Markup roles;
    for (const Step& role : kernel_.roles) roles += tag("div", {{"class", "outline"}}, outline(role));
    add("Pipeline",
        draw_timeline(kernel_.timeline) +
            note("The first steps of one workgroup. The order and the waits are the kernel's; the lengths are rough.") +
            tag("details", tag("summary", "Each role's steps") + tag("div", {{"class", "roles"}}, roles)));
    if (!kernel_.allocations.empty()) {
      add("Shared memory",
          draw_memory(kernel_.allocations, kernel_.shared_capacity) +
              note(fmt::format(
                  "The full width is the {} that a block may have. Buffers that overlap are never live together.",
                  bytes_text(kernel_.shared_capacity))));
    }
    add("Roofline", draw_bounds(kernel_.bounds) + note(kRooflineNote));
    if (!kernel_.lanes.empty()) add("Lanes", draw_figures(kernel_.lanes));
    if (!kernel_.banks.empty()) add("Banks", draw_figures(kernel_.banks));
    for (const Section* section :
         {&kernel_.cut, &kernel_.symbols, &kernel_.candidates, &kernel_.choices, &kernel_.dimensions, &kernel_.values,
          &kernel_.products, &kernel_.transfers, &kernel_.barriers}) {
      if (!section->rows.empty()) add(section->title, table(sources_, *section));
    }
    if (!kernel_.schedule.empty()) add("Schedule", tag("pre", kernel_.schedule));
    add("Source and PTX", listing() + note("The second number counts a line's instructions. Click a line to see them, "
                                           "and again for their next passage."));
    return tag("article", tag("h1", kernel_.name + tag("small", kernel_.headline)) + tag("nav", links_) +
                              table(sources_, kernel_.summary) + sections_);
  }

 private:
  void add(const std::string& title, const Markup& content) {
    std::string id = kernel_.name + "-" + title;
    std::ranges::replace(id, ' ', '-');
    links_ += tag("a", {{"href", "#" + id}}, title);
    sections_ += tag("section", {{"id", id}}, tag("h2", title) + content);
  }

  Markup remarks() const {
    Markup all = kernel_.remarks.empty() ? tag("p", "None.") : Markup();
    for (const passes::Remark& remark : kernel_.remarks) {
      Markup body = tag("p", tag("b", prose(remark.missed)) + tag("small", sources_.describe(remark.loc)));
      body += tag("p", tag("code", sources_.line(remark.loc))) + tag("p", prose("Because " + remark.cause + "."));
      if (!remark.remedy.empty()) body += tag("p", prose("Help: " + remark.remedy + "."));
      all += tag("div", {{"class", "remark"}, {"data-line", line_key(remark.loc)}}, body);
    }
    return all;
  }

  Markup listing() const {
    std::map<std::string, int> instructions;
    Markup ptx;
    for (const Passage& passage : kernel_.ptx) {
      instructions[line_key(passage.loc)] += passage.instructions;
      ptx += tag("div", {{"data-line", line_key(passage.loc)}}, passage.text);
    }
    Markup source;
    for (const FileId file : sources_.ids()) {
      const auto [first, last] = lines_shown(file);
      if (first <= last) source += tag("b", sources_.path(file));
      for (SourceLoc loc{file, first}; loc.line <= last; ++loc.line) {
        const int count = instructions[line_key(loc)];
        source += tag("div", {{"data-line", line_key(loc)}},
                      tag("span", std::to_string(loc.line)) + tag("span", count > 0 ? std::to_string(count) : "") +
                          sources_.line(loc));
      }
    }
    return tag("div", {{"class", "listing"}}, tag("div", source) + tag("div", ptx));
  }

  /// Those of the file that are near the kernel's code, so that a file of many kernels is not repeated for each.
  std::pair<int, int> lines_shown(FileId file) const {
    constexpr int kMargin = 30;
    int first = std::numeric_limits<int>::max();
    int last = 0;
    for (const Passage& passage : kernel_.ptx) {
      if (passage.loc.file != file) continue;
      first = std::min(first, std::max(1, passage.loc.line - kMargin));
      last = std::max(last, passage.loc.line + kMargin);
    }
    while (last >= first && sources_.line({file, last}).empty()) --last;
    return {first, last};
  }

  const Sources& sources_;
  const KernelReport& kernel_;
  Markup links_;
  Markup sections_;
};

}  // namespace

std::string render_html(const Report& report) {
  std::vector<std::string> names;
  Markup body;
  for (const ProgramReport& program : report.programs) {
    names.push_back(program.name);
    body += article(report.sources, program);
  }
  for (const KernelReport& kernel : report.kernels) {
    if (report.programs.empty()) names.push_back(kernel.name);
    body += ArticleWriter(report.sources, kernel).write();
  }
  return page(joined(names), body);
}

}  // namespace tkw::explain
