// Every page works without this. It adds refreshing, copying, offering a feed's actions, and noticing a change of account.
'use strict';

const REFRESH_MS = 2000;

// A browser has one sign-in for all its tabs. A tab of the account before must not pass for the present one's.
const { account } = document.body.dataset;
function isOurs(other) {
  if (!account || !other || other === account) return true;
  const notice = document.getElementById('other-account');
  if (notice) document.body.replaceChildren(notice.content);
  document.title = 'The account has changed';
  return false;
}
const tabs = new BroadcastChannel('account');
tabs.onmessage = ({ data }) => isOurs(data);
tabs.postMessage(account);

// A link that a browser loads ahead of time, unseen, is not used up.
const useLink = () => document.getElementById('by-link')?.submit();
if (document.prerendering) document.addEventListener('prerenderingchange', useLink);
else useLink();

async function fetchElement(url, id) {
  const response = await fetch(url, { signal: AbortSignal.timeout(10000) });
  const page = new DOMParser().parseFromString(await response.text(), 'text/html');
  if (!isOurs(page.body.dataset.account)) throw new Error('another account');
  // Signed out, or what the page shows is gone: let the server say so.
  if (id === 'live' && (response.redirected || [404, 410].includes(response.status))) location.reload();
  const element = page.getElementById(id);
  if (!element) throw new Error(`no #${id}`);
  return element;
}

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

// A row that someone is reading stays, even after it has left the list.
const isInUse = (node) => node.matches?.('.entry, tr')
  && (node.matches(':has(details[open]), :focus-within, :active') || isSelected(node));

// Makes `old` show what `fresh` shows. It keeps the nodes, so that focus, selection, scrolling and open rows stay.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.name === 'once' || (old.nodeName === 'TIME' && isSelected(old))) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === 'open') continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  // A form is never turned into another, which a click that is under way would then send.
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

// A page that the Back button brings back holds forms that were sent already.
addEventListener('pageshow', ({ persisted }) => persisted && document.getElementById('live') && location.reload());

document.addEventListener('click', async ({ target }) => {
  const source = document.getElementById(target.dataset?.copy);
  if (!source) return;
  if (source.select) source.select();
  else getSelection().selectAllChildren(source);
  // There is no clipboard object on plain HTTP.
  const written = navigator.clipboard?.writeText(source.value ?? source.textContent).then(() => true, () => false);
  target.textContent = await (written ?? document.execCommand('copy')) ? 'Copied' : 'Press Ctrl+C';
});

// Typing the number of retries chooses the option that it belongs to.
document.getElementById('retry.limit')?.addEventListener('input', ({ target }) => {
  if (target.value) target.closest('label').querySelector('[type=radio]').checked = true;
});

document.getElementById('repository')?.addEventListener('change', async ({ target }) => {
  const choices = document.getElementById('known-actions');
  if (!choices) return;
  const ticked = new URLSearchParams(new FormData(target.form).getAll('action').map((action) => ['action', action]));
  const url = `/feeds/${encodeURIComponent(target.value.trim())}/actions?${ticked}`;
  await fetchElement(url, choices.id).then((fresh) => choices.replaceWith(fresh), () => {});
});

// What was just done is said only for a while, since it may no longer hold.
setTimeout(() => {
  if (document.querySelector('[data-lasting]')) return;
  const url = new URL(location.href);
  ['done', 'count'].forEach((name) => url.searchParams.delete(name));
  history.replaceState(null, '', url);
}, 5 * REFRESH_MS);

// Reloading a page that shows a new secret must not post its form again.
const address = document.querySelector('[data-address]')?.dataset.address;
if (address) history.replaceState(null, '', address);
