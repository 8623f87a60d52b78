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
    unsent: "Not sent yet. It will go when the chat is back.",
    signIn: "This chat is for people who are signed in. Sign in on the site, and open it from there.",
    signInAgain: "Your sign-in has expired or was not accepted. Sign in on the site again to go on.",
    tooManyTabs: "This chat is open in too many tabs. Close one, and this one will connect.",
    tooManyGuests: "The chat has too many new visitors just now. It will keep trying.",
    tooFast: "You are sending very quickly, so your messages will go within a minute.",
    notAccepted: "That message was not accepted, so it is back in the box.",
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
    unsent: "尚未发出，连接恢复后会自动发送。",
    signIn: "此聊天仅对已登录的用户开放。请先登录网站，再从网站打开。",
    signInAgain: "登录已过期或无效，请重新登录网站后继续。",
    tooManyTabs: "打开此聊天的标签页太多了。关闭一个后，这里会自动连接。",
    tooManyGuests: "当前新访客太多，正在重试。",
    tooFast: "发送太快了，你的消息会在一分钟内发出。",
    notAccepted: "这条消息未被接受，已放回输入框。",
    tooLong: "消息太长了，最多 8000 个字符。",
  },
};
const LONGEST_TEXT = 8000;
const MALFORMED = 4400;
const UNAUTHORIZED = 4401;
const CLOSING_CAUSES = { 4429: "tooManyTabs", 4503: "tooManyGuests" };
// A server that says nothing is noticed after the two together.
const PING_MILLISECONDS = 4000;
const PATIENCE_MILLISECONDS = 9000;
const GUEST_KEY = "memroute-guest";
const QUOTE = /^• “(.*)” ?[(（](.*?)[)）](?: (https?:\/\/\S+))?$/i;
const ADDRESS = /(https?:\/\/[^\s<>"“”‘’，。；：！？、（）「」【】]+)/i;

const options = new URLSearchParams(location.hash.slice(1));
const language = (options.get("lang") || navigator.language).startsWith("zh") ? "zh" : "en";
const say = PHRASES[language];
const element = (id) => document.getElementById(id);
const siteToken = options.get("token");

// A browser may deny storage to an embedded page. What would be kept there then lasts as long as the page.
function withStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

// Whose unsent words these are. A renewed token finds them again, and another user's token does not.
function ownerOf(token) {
  if (!token) return "guest";
  try {
    const claims = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return `user:${encodeURIComponent(JSON.parse(claims).sub)}`;
  } catch {
    return "unknown"; // the server will refuse this token
  }
}

const DRAFT_KEY = `memroute-draft ${ownerOf(siteToken)}`;
const UNSENT_PREFIX = `memroute-unsent ${ownerOf(siteToken)} `;

// The messages that the server has not acknowledged, oldest first. Each has its own key in storage, so that tabs
// never overwrite each other's. Two tabs may send the same one, and the server drops the repeat by its id.
const outbox = {
  messages: [],
  isSaved: true,
  load() {
    const saved = withStorage(() =>
      Object.keys(localStorage)
        .filter((key) => key.startsWith(UNSENT_PREFIX))
        .map((key) => JSON.parse(localStorage.getItem(key))),
    );
    this.messages = (saved ?? []).sort((a, b) => a.order - b.order);
  },
  add(message) {
    message.order = Math.max(Date.now(), (this.messages.at(-1)?.order ?? 0) + 1);
    this.messages.push(message);
    const saved = withStorage(() => localStorage.setItem(UNSENT_PREFIX + message.id, JSON.stringify(message)));
    if (saved === null) this.isSaved = false;
  },
  remove(id) {
    this.messages = this.messages.filter((message) => message.id !== id);
    withStorage(() => localStorage.removeItem(UNSENT_PREFIX + id));
  },
};

let socket;
let status;
let guestToken;
let refusedGuestToken;
let inFlight; // one message at a time, so that a refusal can only be about this one
let notice = ""; // the key of a phrase
let isAnswering = false;
let failures = 0;
let timer; // for the next ping, for giving the server up, or for the next attempt to connect
const shown = new Map(); // by id

function make(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Its text shows where it leads, since the address may come from anybody's message.
function link(address, { short = false } = {}) {
  if (!URL.canParse(address)) return address;
  const url = new URL(address);
  if (url.username || url.password) return address; // as in https://bank.example@other.example
  const anchor = make("a", "", short ? url.host : address);
  return Object.assign(anchor, { href: url.href, target: "_blank", rel: "noopener noreferrer" });
}

// Text and links. The punctuation that follows an address belongs to the sentence.
function withLinks(text) {
  return text.split(ADDRESS).flatMap((piece, index) => {
    if (index % 2 === 0) return piece;
    let end = piece.length;
    let unopened = piece.split(")").length - piece.split("(").length;
    while (".,;:!?'*]".includes(piece[end - 1]) || (piece[end - 1] === ")" && unopened-- > 0)) end--;
    return [link(piece.slice(0, end)), piece.slice(end)];
  });
}

function bubble({ role, text }) {
  const paragraph = make("p", "", "");
  paragraph.dir = "auto";
  let afterText = false;
  for (const line of text.split("\n")) {
    const quote = role === "assistant" && line.match(QUOTE);
    if (quote) {
      const block = paragraph.appendChild(make("span", "quote", ""));
      const source = make("small", "", quote[2]);
      if (quote[3]) source.append(" · ", link(quote[3], { short: true }));
      block.append(...withLinks(quote[1]), source);
    } else {
      paragraph.append(...withLinks(afterText ? `\n${line}` : line));
    }
    afterText = !quote;
  }
  return paragraph;
}

function stamp(item, at) {
  item.classList.toggle("pending", !at);
  if (!at) return;
  const date = new Date(at);
  const day = date.toDateString() === new Date().toDateString() ? {} : { dateStyle: "medium" };
  const textContent = date.toLocaleString(language, { ...day, timeStyle: "short" });
  Object.assign(item.querySelector("time"), { dateTime: at, textContent });
}

function show(message) {
  if (!shown.has(message.id)) {
    const item = make("li", message.role, "");
    item.append(bubble(message), make("time", "", ""));
    shown.set(message.id, item);
    element("messages").append(item);
  }
  stamp(shown.get(message.id), message.at);
}

// The server's history is the truth, so what has been erased leaves the page too.
function showHistory(messages) {
  const { scrollTop } = element("scroller");
  shown.clear();
  element("messages").replaceChildren();
  for (const { id } of messages) outbox.remove(id);
  [...messages, ...outbox.messages].forEach(show);
  element("scroller").scrollTop = scrollTop;
}

function scrollDown() {
  element("scroller").scrollTop = element("scroller").scrollHeight;
}

// Writing the same words again would make a screen reader repeat them.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Brings everything but the bubbles into line with the state.
function render() {
  const box = element("text");
  const isTooLong = [...box.value].length > LONGEST_TEXT;
  const problem = say[isTooLong ? "tooLong" : notice] ?? "";
  const isWaiting = element("messages").lastElementChild?.matches(".user:not(.pending)");
  element("status").dataset.state = status;
  setText(element("status"), say[status]);
  setText(element("problem"), problem);
  element("problem").hidden = !problem;
  element("typing").hidden = !(status === "online" && isAnswering && isWaiting);
  element("welcome").hidden = shown.size > 0 || status !== "online";
  box.disabled = status === "refused";
  element("send").disabled = box.disabled || isTooLong || !box.value.trim();
  for (const time of document.querySelectorAll(".pending time")) {
    setText(time, status === "online" ? say.sending : say.unsent);
  }
}

// For embed.js. It carries nothing private, so any parent may hear it.
function tellEmbed(event) {
  if (parent !== window) parent.postMessage({ memrouteChat: event }, "*");
}

function sendNext() {
  if (status !== "online" || inFlight || !outbox.messages.length) return;
  inFlight = outbox.messages[0];
  socket.send(JSON.stringify({ type: "message", id: inFlight.id, text: inFlight.text }));
}

const HANDLERS = {
  ready({ token, messages }) {
    if (token) {
      guestToken = token;
      withStorage(() => localStorage.setItem(GUEST_KEY, token));
    }
    status = "online";
    if (notice !== "notAccepted") notice = "";
    showHistory(messages);
    scrollDown();
  },
  history: ({ messages }) => showHistory(messages),
  ack({ id, at }) {
    inFlight = null;
    failures = 0;
    if (notice === "tooFast") notice = "";
    outbox.remove(id);
    if (shown.has(id)) stamp(shown.get(id), at);
  },
  message(message) {
    outbox.remove(message.id); // another tab has sent it
    show(message);
  },
  wait: () => (notice = "tooFast"),
  pong: () => (failures = 0),
};

function schedule(action, milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(action, milliseconds);
}

function ping() {
  socket.send(JSON.stringify({ type: "ping" }));
  schedule(disconnect, PATIENCE_MILLISECONDS);
}

function receive({ data }) {
  const frame = JSON.parse(data);
  const { scrollHeight, scrollTop, clientHeight } = element("scroller");
  const isAtTheEnd = scrollHeight - scrollTop - clientHeight < 80;
  schedule(ping, PING_MILLISECONDS);
  isAnswering = frame.answering ?? isAnswering;
  HANDLERS[frame.type]?.(frame);
  sendNext();
  render();
  if (isAtTheEnd && element("scroller").scrollHeight !== scrollHeight) scrollDown(); // not while they read further up
}

function connect() {
  const url = new URL("socket", location.href);
  url.protocol = url.protocol.replace("http", "ws");
  socket = new WebSocket(url);
  socket.onopen = () => {
    // Another tab may have become the guest since. A refused token stays in storage until there is a new one.
    guestToken = withStorage(() => localStorage.getItem(GUEST_KEY)) ?? guestToken;
    if (guestToken === refusedGuestToken) guestToken = null;
    socket.send(JSON.stringify({ type: "hello", token: siteToken || guestToken }));
  };
  socket.onmessage = receive;
  socket.onclose = disconnect;
  schedule(disconnect, PATIENCE_MILLISECONDS);
}

// A frozen server never answers a close either, so this does not wait for one.
function disconnect({ code, reason } = {}) {
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
  clearTimeout(timer);
  if (reason) console.warn(`memroute chat: ${reason}`);
  status = "offline";
  notice = CLOSING_CAUSES[code] ?? "";
  if (code === MALFORMED && inFlight) takeBack(inFlight);
  inFlight = null;
  if (code === UNAUTHORIZED && (siteToken || !guestToken)) {
    status = "refused";
    notice = siteToken ? "signInAgain" : "signIn";
    tellEmbed("refused");
  } else {
    if (code === UNAUTHORIZED) refusedGuestToken = guestToken;
    schedule(connect, Math.min(12_000, 250 * 2 ** failures++) * (0.75 + Math.random() / 2));
  }
  render();
}

// Sending it again would be refused again, and would hold up every later message.
function takeBack({ id, text }) {
  outbox.remove(id);
  shown.get(id)?.remove();
  shown.delete(id);
  notice = "notAccepted";
  setDraft(`${text}\n${element("text").value}`.trim());
}

function submit(text) {
  const random = Array.from(crypto.getRandomValues(new Uint32Array(4)), (number) => number.toString(36));
  const message = { id: `v-${random.join("-")}`, role: "user", text: text.toWellFormed?.() ?? text };
  if (notice === "notAccepted") notice = "";
  outbox.add(message);
  show(message);
  sendNext();
  render();
  scrollDown();
}

function setDraft(text) {
  const box = element("text");
  if (box.value !== text) box.value = text;
  withStorage(() => (text ? sessionStorage.setItem(DRAFT_KEY, text) : sessionStorage.removeItem(DRAFT_KEY)));
  box.style.height = "";
  if (text && box.scrollHeight) box.style.height = `${box.scrollHeight + 2}px`;
  render();
}

element("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (element("send").disabled) return;
  submit(element("text").value.trim());
  setDraft("");
  element("text").focus();
});
element("text").addEventListener("input", ({ target }) => setDraft(target.value));
addEventListener("keydown", (event) => {
  // Enter and Escape also steer a Chinese input method, which Safari marks only with this key code.
  if (event.isComposing || event.keyCode === 229) return;
  if (event.key === "Escape") tellEmbed("close");
  if (event.key === "Enter" && !event.shiftKey && event.target === element("text")) {
    event.preventDefault();
    element("composer").requestSubmit();
  }
});
addEventListener("focus", () => {
  // On a phone this would raise the keyboard over the chat.
  if (document.activeElement === document.body && matchMedia("(pointer: fine)").matches) element("text").focus();
});
addEventListener("beforeunload", (event) => {
  if (outbox.messages.length && !outbox.isSaved) event.preventDefault();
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
status = "connecting";
outbox.load();
showHistory([]);
setDraft(withStorage(() => sessionStorage.getItem(DRAFT_KEY)) ?? "");
tellEmbed("loaded");
connect();
