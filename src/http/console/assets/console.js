// Every page works without this script. It adds live refreshing, copy buttons, loading a feed's actions into the
// subscription form, and a warning when another tab signs in to a different account.
'use strict';

const REFRESH_MS = 2000;
const { account } = document.body.dataset;

// All tabs share one sign-in. Returns whether `other` is this page's account. If it is not, the page is replaced with a
// notice, so that it cannot be mistaken for a page of the new account.
function checkAccount(other) {
  if (!account || !other || other === account) return true;
  const notice = document.getElementById('other-account');
  if (notice) document.body.replaceChildren(notice.content);
  document.title = 'The account has changed';
  return false;
}
const tabs = new BroadcastChannel('account');
tabs.onmessage = ({ data }) => checkAccount(data);
tabs.postMessage(account);

// A sign-in link works only once, so its form is not submitted while the browser is merely prerendering the page.
const submitSignInLink = () => document.getElementById('by-link')?.submit();
if (document.prerendering) document.addEventListener('prerenderingchange', submitSignInLink);
else submitSignInLink();

// Fetches a page and returns its element with this id.
async function fetchElement(url, id) {
  const response = await fetch(url, { signal: AbortSignal.timeout(10000) });
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  if (!checkAccount(page.body.dataset.account)) throw new Error('another account');
  // The user is signed out, or the page's subject no longer exists. Reloading shows the server's explanation.
  if (id === 'live' && (response.redirected || [404, 410].includes(response.status))) location.reload();
  const element = page.getElementById(id);
  if (!element) throw new Error(`no #${id}`);
  return element;
}

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

// A row that is expanded, focused or selected is kept, even if the refreshed list no longer has it.
const isInUse = (node) => node.matches?.('.entry, tr')
  && (node.matches(':has(details[open]), :focus-within, :active') || isSelected(node));

// Updates `old` in place to match `fresh`. Reusing the nodes preserves focus, selection, scrolling and expanded rows. A
// form keeps its `once` value, so that a double click across a refresh still counts as one submission.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.name === 'once' || (old.nodeName === 'TIME' && isSelected(old))) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === 'open') continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  // A form's action is part of its identity. Otherwise a refresh in mid-click could make the click submit another form.
  const identity = (node) => [node.nodeName, node.id, node.getAttribute?.('action'), node.classList?.[0]].join(' ');
  const unused = [...old.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const place = unused.findIndex((node) => identity(node) === identity(child));
    if (place < 0) return child;
    patch(unused[place], child);
    return unused.splice(place, 1)[0];
  });
  const kept = unused.filter((node) => isInUse(node) || node.remove());
  let next = old.firstChild;
  for (const node of wanted) {
    while (kept.includes(next) && node.parentNode === old) next = next.nextSibling;
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}

async function refresh() {
  const live = document.getElementById('live');
  if (!live) return;
  if (!document.hidden) {
    const fresh = await fetchElement(location.href, 'live').catch(() => null);
    if (!live.isConnected) return;
    document.getElementById('offline').hidden = fresh !== null;
    if (fresh) patch(live, fresh);
  }
  setTimeout(refresh, REFRESH_MS);
}
setTimeout(refresh, REFRESH_MS);

// A page restored from the back-forward cache may hold forms that were already submitted. A live page is reloaded, and
// on any other the forms go back to what the server sent.
addEventListener('pageshow', ({ persisted }) => {
  if (!persisted) return;
  if (document.getElementById('live')) location.reload();
  for (const form of document.querySelectorAll('form[method=post]')) form.reset();
});

document.addEventListener('click', async ({ target }) => {
  const source = document.getElementById(target.dataset?.copy);
  if (!source) return;
  if (source.select) source.select();
  else getSelection().selectAllChildren(source);
  // `navigator.clipboard` is undefined on plain HTTP, so `execCommand` is the fallback.
  const written = navigator.clipboard?.writeText(source.value ?? source.textContent).then(() => true, () => false);
  target.textContent = await (written ?? document.execCommand('copy')) ? 'Copied' : 'Press Ctrl+C';
});

// Typing a number of retries selects the radio button that the input belongs to.
document.getElementById('retry.limit')?.addEventListener('input', ({ target }) => {
  if (target.value) target.closest('label').querySelector('[type=radio]').checked = true;
});

// Listing something in a filter selects "Only these", and selecting "All" empties the list.
document.addEventListener('input', ({ target }) => {
  const filter = target.closest('.scoped');
  if (!filter) return;
  if (target.type !== 'radio') {
    if (target.type === 'checkbox' ? target.checked : target.value) filter.querySelector('[value=listed][type=radio]').checked = true;
  } else if (target.value === 'all') {
    for (const box of filter.querySelectorAll('[type=checkbox]')) box.checked = false;
    for (const text of filter.querySelectorAll('textarea, input:not([type])')) text.value = '';
  }
});

// Choosing another repository loads the checkboxes for its actions, and keeps those that are ticked.
document.getElementById('repository')?.addEventListener('change', async ({ target }) => {
  const choices = document.getElementById('known-actions');
  if (!choices) return;
  const ticked = new URLSearchParams(new FormData(target.form).getAll('action').map((action) => ['action', action]));
  const url = `/feeds/${encodeURIComponent(target.value.trim())}/actions?${ticked}`;
  await fetchElement(url, choices.id).then((fresh) => choices.replaceWith(fresh), () => {});
});

// The notice about the last operation may become untrue. Removing its parameters makes the next refresh drop it.
setTimeout(() => {
  if (document.querySelector('[data-keep-notice]')) return;
  const url = new URL(location.href);
  ['done', 'count'].forEach((name) => url.searchParams.delete(name));
  history.replaceState(null, '', url);
}, 5 * REFRESH_MS);

// A page that shows a new secret is the response to a POST. Replacing its URL keeps a reload from posting again.
const reloadUrl = document.querySelector('[data-reload-url]')?.dataset.reloadUrl;
if (reloadUrl) history.replaceState(null, '', reloadUrl);
