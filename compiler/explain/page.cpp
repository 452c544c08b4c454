#include "compiler/explain/page.h"

namespace tkw::explain {
namespace {

Markup head() {
  return Markup::verbatim(R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #fff; --ink: #1c2128; --faint: #656d76; --rule: #d8dee4; --panel: #f6f8fa;
  --mark: #fff1b8; --light: 84%; --fill: #9ecbff; --product: #8fdfa6; --compute: #ffcf8a; --access: #d2bdf8 }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1318; --ink: #e3e9ef; --faint: #939da8; --rule: #30363d; --panel: #191e25; --mark: #4d4212;
    --light: 27%; --fill: #1f5596; --product: #22693a; --compute: #85560f; --access: #58409a }
}
* { box-sizing: border-box }
body { margin: 0 auto; max-width: 1240px; padding: 8px 28px 64px; background: var(--page); color: var(--ink);
  font: 14px/1.5 Inter, system-ui, sans-serif }
code, pre, .listing, .outline { font: 12px/1.55 ui-monospace, "DejaVu Sans Mono", monospace }
h1 { font-size: 26px; margin: 24px 0 6px }
h1 small { font-size: 15px }
h2 { font-size: 17px; margin: 34px 0 10px; padding-bottom: 4px; border-bottom: 1px solid var(--rule) }
small, .note, .legend, th, nav a { color: var(--faint); font-weight: 400 }
small, summary code { margin-left: 10px }
.note, .legend { font-size: 12.5px; margin: 8px 0 }
nav { position: sticky; top: 0; z-index: 1; padding: 8px 0; background: var(--page); display: flex; flex-wrap: wrap; gap: 0 16px }
nav a { font-size: 12.5px; text-decoration: none }
nav a:hover { color: var(--ink) }
section { scroll-margin-top: 44px; overflow-x: auto }
table { border-collapse: collapse }
td, th { padding: 3px 20px 3px 0; text-align: left; vertical-align: baseline }
.data tr + tr { border-top: 1px solid var(--rule) }
.data td { font-size: 13px }
.line { color: var(--faint) }
pre, .outline, .remark { margin: 0 0 8px; padding: 10px 14px; border-radius: 6px; background: var(--panel) }
.remark { border-left: 3px solid var(--compute) }
.remark p { margin: 2px 0 }
.roles, .grids { display: flex; flex-wrap: wrap; gap: 12px 32px; align-items: start }
.roles > * { flex: 1 }
.outline div div { padding-left: 2ch }
summary { cursor: pointer; padding: 3px 0 }
figure { margin: 4px 0 12px }
figcaption { font-size: 12.5px }
.cells { border-collapse: separate; border-spacing: 1px; font-size: 10.5px; font-variant-numeric: tabular-nums }
.cells td, .cells th { min-width: 22px; padding: 2px; text-align: center }
.cells td { background: hsl(var(--hue) 70% var(--light)); border-radius: 2px }
.cells:has(.same) td:not(.same) { opacity: .25 }
.row { display: grid; grid-template-columns: 130px 1fr 70px; gap: 12px; align-items: center; margin: 3px 0; font-size: 12.5px }
.timeline .row { grid-template-columns: 130px 1fr 0 }
.memory .row { grid-template-columns: 230px 1fr 70px }
.row > div { position: relative; height: 24px; background: var(--panel) }
.row > :last-child { text-align: right }
.row i { position: absolute; height: 100%; min-width: 2px; overflow: hidden; white-space: nowrap; text-overflow: ellipsis;
  text-align: center; font: 10.5px/24px Inter, system-ui, sans-serif; box-shadow: inset -1px 0 var(--page) }
.legend i { display: inline-block; width: 12px; height: 12px; margin: 0 6px -1px 16px }
.legend i:first-child { margin-left: 142px }
.fill { background: var(--fill) }
.product { background: var(--product) }
.compute { background: var(--compute) }
.access { background: var(--access) }
.wait { background: repeating-linear-gradient(135deg, var(--rule) 0 1.5px, transparent 1.5px 5px) }
.listing { display: grid; grid-template-columns: 1fr 1fr; gap: 12px }
.listing > div { position: relative; height: 72vh; overflow: auto; padding: 8px 0; border-radius: 6px; background: var(--panel); tab-size: 2 }
.listing > div > * { display: block; padding: 0 10px; white-space: pre; min-width: max-content }
.listing span { display: inline-block; width: 5ch; margin-right: 1.5ch; text-align: right; color: var(--faint); user-select: none }
[data-line] { cursor: pointer }
:not(i).chosen { background: var(--mark) }
i.chosen { outline: 1.5px solid var(--ink); outline-offset: -1.5px }
</style>
)");
}

Markup script() {
  return Markup::verbatim(R"(
<script>
// A click marks all that comes from one line of source, and each further click shows its next passage of PTX.
let clicks = 0;
document.addEventListener('click', event => {
  const clicked = event.target.closest('[data-line]');
  if (!clicked) return;
  const kernel = clicked.closest('article');
  clicks = clicked.classList.contains('chosen') ? clicks + 1 : 0;
  for (const each of kernel.querySelectorAll('[data-line]')) each.classList.toggle('chosen', each.dataset.line === clicked.dataset.line);
  for (const pane of kernel.querySelectorAll('.listing > div')) {
    const chosen = pane.querySelectorAll('.chosen');
    if (chosen.length && !pane.contains(clicked)) pane.scrollTop = chosen[clicks % chosen.length].offsetTop - 60;
  }
});
// Pointing at a cell picks out those with the same number.
for (const table of document.querySelectorAll('.cells')) {
  const pick = text => table.querySelectorAll('td').forEach(cell => cell.classList.toggle('same', cell.textContent === text));
  table.addEventListener('mouseover', event => pick(event.target.matches('td') ? event.target.textContent : null));
  table.addEventListener('mouseleave', () => pick(null));
}
</script>
</html>
)");
}

}  // namespace

std::string page(const Markup& title, const Markup& body) {
  return (head() + tag("title", title) + body + script()).html();
}

}  // namespace tkw::explain
