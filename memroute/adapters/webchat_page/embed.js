// Puts a chat button on a page: <script src="https://HOST/chat/embed.js" data-token="..." defer></script>
// The page controls it through window.memrouteChat.
(() => {
  const script = document.currentScript;
  // A single-page site may add the script again for its next user.
  if (window.memrouteChat?.signIn) return window.memrouteChat.signIn(script.dataset.token);

  const PHRASES = {
    en: {
      label: "Chat",
      connecting: "Connecting…",
      unreachable: "The chat cannot be reached just now. It will open here as soon as it is back.",
      notEmbeddable: "The chat is not set up for this site yet.",
    },
    zh: {
      label: "聊天",
      connecting: "正在连接…",
      unreachable: "暂时连不上聊天服务，恢复后会自动打开。",
      notEmbeddable: "此网站尚未开通聊天。",
    },
  };
  const ICONS = { closed: "M4 4h16v12H10l-6 5z", open: "M6 6l12 12M18 6 6 18" };
  const LOAD_MILLISECONDS = 12_000;
  const GREETING_MILLISECONDS = 1000; // from the frame's load event to the chat page's first message
  const language = script.dataset.lang || document.documentElement.lang || navigator.language;
  const say = PHRASES[language.startsWith("zh") ? "zh" : "en"];
  const page = new URL(".", script.src);

  const styles = new CSSStyleSheet();
  styles.replaceSync(`
    :host { all: initial; }
    button, section { position: fixed; right: 16px; z-index: 2147483000; border: 0; box-shadow: 0 6px 28px #0004; }
    button { bottom: 16px; width: 56px; height: 56px; padding: 15px; border-radius: 50%; background: #2f5bd7; cursor: pointer; }
    section { bottom: 84px; width: min(390px, 100vw - 32px); height: min(620px, 100dvh - 100px); border-radius: 16px; }
    section { overflow: hidden; background: #fff; color: #626b7a; font: 15px/1.5 system-ui, sans-serif; }
    iframe { width: 100%; height: 100%; border: 0; }
    p { position: absolute; inset: 0; display: grid; place-items: center; margin: 0; padding: 32px; background: inherit; text-align: center; }
    svg { display: block; fill: none; stroke: #fff; stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; }
    [hidden] { display: none; }
    @media (prefers-color-scheme: dark) { section { outline: 1px solid #2b313b; background: #14171c; color: #98a1b0; } }
  `);
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const icon = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const path = icon.appendChild(document.createElementNS(icon.namespaceURI, "path"));
  const button = make("button", { type: "button", ariaLabel: say.label });
  const panel = make("section");
  const cover = make("p", { role: "status" }); // over the frame until the chat page is in it
  const host = make("div");
  const root = host.attachShadow({ mode: "open" });
  icon.setAttribute("viewBox", "0 0 24 24");
  button.append(icon);
  panel.append(cover);
  root.adoptedStyleSheets = [styles];
  root.append(panel, button);

  let token = script.dataset.token || "";
  let frame;
  let failures = 0;
  let timer;

  function schedule(action, milliseconds) {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  }

  function unload() {
    clearTimeout(timer);
    frame?.remove();
    frame = null;
    cover.hidden = false;
  }

  // A frame fires `load` for the browser's error page too. Only the chat page's own message shows that it is there.
  function load() {
    unload();
    if (panel.hidden) return; // nothing connects until somebody wants to chat
    if (!failures) cover.textContent = say.connecting;
    // A fragment reaches no server and no log.
    const src = `${page}#${new URLSearchParams({ lang: language, token })}`;
    frame = make("iframe", { title: say.label, src, inert: true });
    frame.onload = () => cover.hidden || schedule(explainAndRetry, GREETING_MILLISECONDS);
    panel.prepend(frame);
    schedule(explainAndRetry, LOAD_MILLISECONDS);
  }

  async function explainAndRetry() {
    const failed = frame;
    schedule(load, Math.min(15_000, 1000 * 2 ** failures++) * (0.75 + Math.random() / 2));
    if (cover.textContent === say.connecting) cover.textContent = say.unreachable;
    const answer = await fetch(new URL("embeddable", page), { signal: AbortSignal.timeout(LOAD_MILLISECONDS) })
      .then((response) => response.json())
      .catch(() => null); // then it is an outage
    if (frame !== failed) return;
    const isRefused = answer?.embeddable === false;
    cover.textContent = isRefused ? say.notEmbeddable : say.unreachable;
    if (isRefused) console.error(`memroute chat: add "${location.origin}" to origins under [webchat], and restart.`);
  }

  function setOpen(isOpen) {
    const hadFocus = root.activeElement;
    panel.hidden = !isOpen;
    button.ariaExpanded = String(isOpen);
    path.setAttribute("d", isOpen ? ICONS.open : ICONS.closed);
    if (isOpen && !cover.hidden) load();
    else if (hadFocus) (isOpen ? frame : button).focus();
  }

  function attach() {
    if (host.isConnected) return;
    unload(); // a site that replaces its body has taken the frame away too
    document.body.append(host);
    setOpen(false);
  }

  function signIn(next) {
    attach();
    if ((next || "") === token) return;
    token = next || "";
    failures = 0;
    load(); // a new frame, so that nothing of the last user's chat is left
  }

  addEventListener("message", ({ source, origin, data }) => {
    if (!frame || source !== frame.contentWindow || origin !== page.origin) return;
    if (data?.memrouteChat === "loaded") {
      clearTimeout(timer);
      failures = 0;
      cover.hidden = true;
      frame.inert = false;
      if (!panel.hidden && root.activeElement) frame.focus();
    }
    if (data?.memrouteChat === "close") setOpen(false);
    if (data?.memrouteChat === "refused") dispatchEvent(new Event("memroute-chat-refused"));
  });
  button.addEventListener("click", () => setOpen(panel.hidden));
  button.addEventListener("keydown", ({ key }) => key === "Escape" && setOpen(false));
  new MutationObserver(() => signIn(script.dataset.token)).observe(script, { attributeFilter: ["data-token"] });

  window.memrouteChat = {
    signIn,
    signOut: () => signIn(""),
    open() {
      attach();
      setOpen(true);
    },
    close: () => setOpen(false),
  };
  attach();
})();
