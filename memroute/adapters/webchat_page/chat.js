const PHRASES = {
  en: {
    connecting: "Connecting…",
    online: "Online",
    offline: "Reconnecting…",
    refused: "Signed out",
    placeholder: "Write a message",
    send: "Send",
    sending: "Sending…",
    greeting: "Ask, or tell me something",
    introduction: "I remember this chat, and your others once you link them.",
    suggestions: ["help", "link", "What do you know about me?"],
    signIn: "Reload the page, or sign in again, to go on.",
    tooLong: "That is too long: a message may have 8,000 characters.",
  },
  zh: {
    connecting: "正在连接…",
    online: "在线",
    offline: "正在重新连接…",
    refused: "未登录",
    placeholder: "输入消息",
    send: "发送",
    sending: "正在发送…",
    greeting: "问点什么，或告诉我点什么",
    introduction: "我会记住这段对话；绑定账号后，也会记得你在别处说过的话。",
    suggestions: ["帮助", "绑定", "你知道我什么？"],
    signIn: "请刷新页面或重新登录后继续。",
    tooLong: "消息太长了，最多 8000 个字符。",
  },
};
const LONGEST_TEXT = 8000;
const UNAUTHORIZED = 4401;
const GUEST_KEY = "memroute-guest";
const TYPING_MILLISECONDS = 30_000;
const QUOTE = /^• “(.*)” \((.*?)\)(?: (https?:\/\/\S+))?$/i;

const options = new URLSearchParams(location.hash.slice(1));
const language = (options.get("lang") || navigator.language).startsWith("zh") ? "zh" : "en";
const say = PHRASES[language];
const element = (id) => document.getElementById(id);

// A browser may deny storage to an embedded page; a guest's chat then lasts as long as the page.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

const siteToken = options.get("token");
let guestToken = withStorage((storage) => storage.getItem(GUEST_KEY));
let socket;
let isReady = false;
let failures = 0;
let typingTimer;
const shown = new Map(); // by id
const unacknowledged = new Map(); // sent again after a reconnect; the server drops repeats by id

function make(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// It shows where it leads, since the address may come from anybody's message.
function link(address) {
  const url = new URL(address);
  return Object.assign(make("a", "", url.host), { href: url.href, target: "_blank", rel: "noopener noreferrer" });
}

function bubble({ role, text }) {
  const paragraph = make("p", "", "");
  paragraph.dir = "auto";
  let afterText = false;
  for (const line of text.split("\n")) {
    const quote = role === "assistant" && line.match(QUOTE);
    if (quote) {
      const block = make("span", "quote", quote[1]);
      const source = block.appendChild(make("small", "", quote[2]));
      if (quote[3] && URL.canParse(quote[3])) source.append(" · ", link(quote[3]));
      paragraph.append(block);
    } else {
      paragraph.append(afterText ? `\n${line}` : line);
    }
    afterText = !quote;
  }
  return paragraph;
}

function stamp(item, at) {
  const time = item.querySelector("time");
  item.classList.toggle("pending", !at);
  if (!at) {
    time.textContent = say.sending;
    return;
  }
  const date = new Date(at);
  const day = date.toDateString() === new Date().toDateString() ? {} : { dateStyle: "medium" };
  time.dateTime = at;
  time.textContent = date.toLocaleString(language, { ...day, timeStyle: "short" });
}

function show(message) {
  if (shown.has(message.id)) return;
  const item = make("li", message.role, "");
  item.append(bubble(message), make("time", "", ""));
  stamp(item, message.at);
  shown.set(message.id, item);
  element("messages").append(item);
  element("welcome").hidden = true;
}

function scrollDown() {
  element("scroller").scrollTop = element("scroller").scrollHeight;
}

function setTyping(isTyping) {
  clearTimeout(typingTimer);
  element("typing").hidden = !isTyping;
  if (isTyping) typingTimer = setTimeout(setTyping, TYPING_MILLISECONDS, false);
}

function setStatus(state) {
  element("status").dataset.state = state;
  element("status").textContent = say[state];
}

function setProblem(text) {
  element("problem").textContent = text;
  element("problem").hidden = !text;
}

function transmit({ id, text }) {
  if (isReady) socket.send(JSON.stringify({ type: "message", id, text }));
}

const HANDLERS = {
  ready({ token, messages }) {
    if (token) {
      guestToken = token;
      withStorage((storage) => storage.setItem(GUEST_KEY, token));
    }
    // The replay is the truth, so what has been erased leaves the page too.
    const early = socket.early;
    shown.clear();
    element("messages").replaceChildren();
    [...messages, ...early, ...unacknowledged.values()].forEach(show);
    element("welcome").hidden = shown.size > 0;
    isReady = true;
    failures = 0;
    setStatus("online");
    setTyping(false);
    unacknowledged.forEach(transmit);
    scrollDown();
  },
  ack({ id, at }) {
    unacknowledged.delete(id);
    stamp(shown.get(id), at);
    setTyping(element("messages").lastElementChild.classList.contains("user"));
    scrollDown();
  },
  message(message) {
    if (!isReady) return socket.early.push(message);
    const { scrollHeight, scrollTop, clientHeight } = element("scroller");
    show(message);
    setTyping(false);
    if (scrollHeight - scrollTop - clientHeight < 80) scrollDown(); // not while they read further up
  },
};

function connect() {
  const url = new URL("socket", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket = Object.assign(new WebSocket(url), { early: [] });
  socket.onopen = () => socket.send(JSON.stringify({ type: "hello", token: siteToken || guestToken }));
  socket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    HANDLERS[frame.type]?.(frame);
  };
  socket.onclose = ({ code }) => {
    isReady = false;
    setTyping(false);
    if (code === UNAUTHORIZED && !siteToken && guestToken) {
      guestToken = null;
      withStorage((storage) => storage.removeItem(GUEST_KEY));
    } else if (code === UNAUTHORIZED) {
      setStatus("refused");
      setProblem(say.signIn);
      element("text").disabled = element("send").disabled = true;
      return;
    }
    setStatus("offline");
    setTimeout(connect, Math.min(15_000, 250 * 2 ** failures++) * (0.75 + Math.random() / 2));
  };
}

function submit(text) {
  const random = Array.from(crypto.getRandomValues(new Uint32Array(4)), (number) => number.toString(36));
  const message = { id: `v-${random.join("-")}`, role: "user", text: text.toWellFormed?.() ?? text };
  unacknowledged.set(message.id, message);
  show(message);
  transmit(message);
  scrollDown();
}

function fitComposer() {
  const box = element("text");
  const isTooLong = [...box.value].length > LONGEST_TEXT;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight + 2}px`;
  element("send").disabled = isTooLong || !box.value.trim();
  setProblem(isTooLong ? say.tooLong : "");
}

element("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (element("send").disabled) return;
  submit(element("text").value.trim());
  element("text").value = "";
  fitComposer();
  element("text").focus();
});
element("text").addEventListener("input", fitComposer);
element("text").addEventListener("keydown", (event) => {
  // Enter also picks a candidate in a Chinese input method, which Safari marks only with this key code.
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229) {
    event.preventDefault();
    element("composer").requestSubmit();
  }
});
addEventListener("hashchange", () => location.reload()); // another visitor's token

document.documentElement.lang = language;
element("text").placeholder = element("text").ariaLabel = say.placeholder;
element("send").ariaLabel = say.send;
for (const node of document.querySelectorAll("[data-say]")) node.textContent = say[node.dataset.say];
for (const suggestion of say.suggestions) {
  const button = make("button", "", suggestion);
  button.addEventListener("click", () => submit(suggestion));
  element("suggestions").append(button);
}
setStatus("connecting");
connect();
