// Every page works without this. It adds refreshing, copying, and offering a feed's actions.
'use strict';

const REFRESH_MS = 2000;

async function fetchElement(url, id) {
  const response = await fetch(url, { signal: AbortSignal.timeout(10000) });
  // Signed out, or what the page shows is gone: let the server say so.
  if (id === 'live' && (response.redirected || response.status === 404)) location.reload();
  const element = new DOMParser().parseFromString(await response.text(), 'text/html').getElementById(id);
  if (!element) throw new Error(`no #${id}`);
  return element;
}

// Changes only what differs, so that focus and scrolling stay where they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.cloneNode().isEqualNode(fresh.cloneNode())) return old.replaceWith(fresh);
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, index) => (olds[index] ? patch(olds[index], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

async function refresh() {
  const live = document.getElementById('live');
  if (!live) return;
  const isInUse = () => live.querySelector('details[open], :active') || !getSelection().isCollapsed;
  if (!document.hidden && !isInUse()) {
    const fresh = await fetchElement(location.href, 'live').catch(() => null);
    document.getElementById('offline').hidden = fresh !== null;
    if (fresh && !isInUse()) patch(live, fresh);
  }
  setTimeout(refresh, REFRESH_MS);
}
setTimeout(refresh, REFRESH_MS);

document.addEventListener('click', async ({ target }) => {
  const source = document.getElementById(target.dataset.copy);
  if (!source) return;
  source.select();
  // There is no clipboard object on plain HTTP.
  const copied = await (navigator.clipboard?.writeText(source.value).then(() => true, () => false) ?? document.execCommand('copy'));
  target.textContent = copied ? 'Copied' : 'Press Ctrl+C';
});

document.getElementById('repository')?.addEventListener('change', async ({ target }) => {
  const choices = document.getElementById('seen-actions');
  if (!choices) return;
  const ticked = new URLSearchParams(new FormData(target.form).getAll('action').map((action) => ['action', action]));
  const url = `/feeds/${encodeURIComponent(target.value.trim())}/actions?${ticked}`;
  await fetchElement(url, choices.id).then((fresh) => choices.replaceWith(fresh), () => {});
});

// What was just done is said only for a while, since it may no longer hold.
setTimeout(() => {
  const url = new URL(location.href);
  url.searchParams.delete('done');
  history.replaceState(null, '', url);
}, 2 * REFRESH_MS);

// Reloading a page that shows a new secret must not post its form again.
const address = document.querySelector('[data-address]')?.dataset.address;
if (address) history.replaceState(null, '', address);
