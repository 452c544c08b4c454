-- Edits the open file through Neovim's own client, and prints what it saw as JSON.
local function await(condition)
  assert(vim.wait(120000, condition, 10), "timed out")
end

local function put_cursor_on(pattern)
  vim.fn.cursor(1, 1)
  assert(vim.fn.search(pattern) > 0, pattern)
end

local function request(method, extra)
  local params = vim.tbl_extend("force", vim.lsp.util.make_position_params(0, "utf-16"), extra or {})
  return select(2, next(vim.lsp.buf_request_sync(0, method, params, 120000))).result
end

local seen = {}
await(function() return #vim.diagnostic.get(0) > 0 end)
local first = vim.diagnostic.get(0)[1]
seen.marked = vim.api.nvim_buf_get_text(0, first.lnum, first.col, first.end_lnum, first.end_col, {})[1]

vim.cmd("%s/expp/exp/")
await(function() return #vim.diagnostic.get(0, { severity = vim.diagnostic.severity.ERROR }) == 0 end)

put_cursor_on([[=\zspower]])
seen.hover = request("textDocument/hover").contents.value
vim.lsp.util.apply_workspace_edit(request("textDocument/rename", { newName = "e" }), "utf-16")
vim.lsp.buf.format({ timeout_ms = 120000 })
vim.cmd("silent write")

put_cursor_on("workgroup")
await(function()
  seen.highlight = ((vim.lsp.semantic_tokens.get_at_pos() or {})[1] or {}).type
  return seen.highlight == "keyword"
end)
io.stdout:write(vim.json.encode(seen))
