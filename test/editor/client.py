"""Drives `tkwc lsp` through pygls, which checks each message against the protocol's schema."""

import asyncio
import re

from harness import TKWC
from lsprotocol import types
from pygls.lsp.client import LanguageClient

PATIENCE = 120


def position_at(text, offset):
    lines = re.split(r"\r\n|\r|\n", text[:offset])
    return types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)


def offset_at(text, position):
    start = [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", text))][position.line]
    before = text[start:].encode("utf-16-le")[: 2 * position.character].decode("utf-16-le")
    assert not re.search(r"[\r\n]", before), "the position is past the end of its line"
    return start + len(before)


def text_in(text, span):
    return text[offset_at(text, span.start) : offset_at(text, span.end)]


def with_edits(text, edits):
    for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
        text = text[: offset_at(text, edit.range.start)] + edit.new_text + text[offset_at(text, edit.range.end) :]
    return text


class Editor:
    """A session, with files named by their paths within `root`."""

    def __init__(self, root, *flags):
        self.root, self.texts, self.versions, self.published = root, {}, {}, {}
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.news = asyncio.Event()
        self.client = LanguageClient("test", "1")

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def receive(params):
            self.published[params.uri] = params
            self.news.set()

        self.wait(self.client.start_io(str(TKWC), "lsp", *flags))
        folders = [types.WorkspaceFolder(root.as_uri(), "root")]
        params = types.InitializeParams(types.ClientCapabilities(), workspace_folders=folders)
        self.capabilities = self.request("initialize", params).capabilities
        self.client.initialized(types.InitializedParams())

    def wait(self, awaitable):
        return self.loop.run_until_complete(asyncio.wait_for(awaitable, PATIENCE))

    def request(self, method, params):
        return self.wait(self.client.protocol.send_request_async(method, params))

    def quit(self):
        self.request("shutdown", None)
        self.client.exit(None)
        self.wait(self.client.stop())
        self.loop.close()

    def uri(self, name):
        return name if name.startswith("untitled:") else (self.root / name).as_uri()

    def document(self, name):
        return types.TextDocumentIdentifier(self.uri(name))

    def write(self, name, text):
        """Opens or changes a buffer, and gives its first diagnostics."""
        version = self.versions[name] = self.versions.get(name, 0) + 1
        if name in self.texts:
            changed = types.VersionedTextDocumentIdentifier(version, self.uri(name))
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(changed, [change]))
        else:
            item = types.TextDocumentItem(self.uri(name), "tkw", version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[name] = text
        return self.diagnostics(name)

    def close(self, name):
        del self.texts[name]
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.document(name)))

    def diagnostics(self, name, until=lambda diagnostics: True):
        while True:
            latest = self.published.get(self.uri(name))
            if latest and latest.version == self.versions[name] and until(latest.diagnostics):
                return list(latest.diagnostics)
            self.news.clear()
            self.wait(self.news.wait())

    def at(self, name, place):
        """`place` is an offset, or a piece of the text with `|` at the cursor."""
        text = self.texts[name]
        offset = place if isinstance(place, int) else text.index(place.replace("|", "")) + place.index("|")
        return {"text_document": self.document(name), "position": position_at(text, offset)}

    def hover(self, name, place):
        found = self.request("textDocument/hover", types.HoverParams(**self.at(name, place)))
        return found and found.contents.value

    def definition(self, name, place):
        return self.request("textDocument/definition", types.DefinitionParams(**self.at(name, place)))

    def references(self, name, place):
        params = types.ReferenceParams(context=types.ReferenceContext(True), **self.at(name, place))
        return self.request("textDocument/references", params)

    def completions(self, name, place):
        found = self.request("textDocument/completion", types.CompletionParams(**self.at(name, place)))
        return {item.label: item.detail for item in sorted(found.items, key=lambda item: item.sort_text)}

    def outline(self, name):
        return self.request("textDocument/documentSymbol", types.DocumentSymbolParams(self.document(name)))

    def highlights(self, name):
        """Each stretch that has a colour, with the protocol's name for that."""
        data = self.request("textDocument/semanticTokens/full", types.SemanticTokensParams(self.document(name))).data
        found, line, start = [], 0, 0
        for down, across, length, kind, _ in zip(*[iter(data)] * 5, strict=True):
            line, start = line + down, across + (0 if down else start)
            span = types.Range(types.Position(line, start), types.Position(line, start + length))
            found.append(
                (text_in(self.texts[name], span), self.capabilities.semantic_tokens_provider.legend.token_types[kind])
            )
        return found

    def renamed(self, name, place, new_name):
        """The new text of each file that would change."""
        edit = self.request("textDocument/rename", types.RenameParams(new_name=new_name, **self.at(name, place)))
        on_disk = {str(path.relative_to(self.root)): path.read_text("utf-8-sig") for path in self.root.rglob("*.tkw")}
        texts = {each: text for each, text in (on_disk | self.texts).items() if self.uri(each) in edit.changes}
        assert len(texts) == len(edit.changes)
        return {each: with_edits(text, edit.changes[self.uri(each)]) for each, text in texts.items()}

    def formatted(self, name):
        params = types.DocumentFormattingParams(self.document(name), types.FormattingOptions(2, True))
        return with_edits(self.texts[name], self.request("textDocument/formatting", params))
