// Puts a chat button on a page: <script src="https://HOST/chat/embed.js" data-token="..." defer></script>
(() => {
  const script = document.currentScript;
  const language = script.dataset.lang || document.documentElement.lang || navigator.language;
  const label = language.startsWith("zh") ? "聊天" : "Chat";
  const page = new URL(".", script.src);
  // A fragment reaches no server and no log.
  page.hash = new URLSearchParams({ lang: language, token: script.dataset.token || "" });

  const styles = new CSSStyleSheet();
  styles.replaceSync(`
    button, iframe { position: fixed; right: 16px; z-index: 2147483000; border: 0; box-shadow: 0 6px 28px #0004; }
    button { bottom: 16px; width: 56px; height: 56px; padding: 15px; border-radius: 50%; background: #2f5bd7; cursor: pointer; }
    iframe { bottom: 84px; width: min(390px, 100vw - 32px); height: min(620px, 100dvh - 100px); border-radius: 16px; }
    svg { display: block; fill: none; stroke: #fff; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; }
  `);
  const ICONS = { closed: "M4 4h16v12H10l-6 5z", open: "M6 6l12 12M18 6 6 18" };
  const icon = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const path = icon.appendChild(document.createElementNS(icon.namespaceURI, "path"));
  icon.setAttribute("viewBox", "0 0 24 24");
  const button = Object.assign(document.createElement("button"), { type: "button", ariaLabel: label });
  const frame = Object.assign(document.createElement("iframe"), { title: label });
  button.append(icon);

  function setOpen(isOpen) {
    if (isOpen && !frame.src) frame.src = page; // nothing connects until somebody wants to chat
    frame.hidden = !isOpen;
    button.ariaExpanded = String(isOpen);
    path.setAttribute("d", isOpen ? ICONS.open : ICONS.closed);
  }

  button.addEventListener("click", () => setOpen(frame.hidden));
  setOpen(false);
  const root = document.body.appendChild(document.createElement("div")).attachShadow({ mode: "open" });
  root.adoptedStyleSheets = [styles];
  root.append(frame, button);
})();
