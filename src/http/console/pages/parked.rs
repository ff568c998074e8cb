//! The tab with a subscription's parked events.

use maud::{Markup, html};

use crate::http::console::forms::operations::{Operation, button};
use crate::http::console::params::Params;
use crate::http::console::ui::parts::{self, link};
use crate::http::console::visitor::Visitor;
use crate::service::Result;
use crate::service::types::{PageSize, SequencePage, SubscriptionView};

const PAGE_SIZE: PageSize = PageSize(25);

pub async fn tab(visitor: &Visitor, view: &SubscriptionView, query: &Params) -> Result<Markup> {
    let after = query.get("after")?;
    let page = visitor.parked(&view.id, SequencePage { after, limit: Some(PAGE_SIZE) }).await?;
    let path = |after: &str| link(&format!("/subscriptions/{}", view.id), &[("tab", "parked"), ("after", after)]);
    Ok(html! {
        #parked.card {
            @if page.items.is_empty() {
                (parts::empty("Nothing is parked", html! { p { "An event that is skipped, or runs out of retries, is kept here until you send it again." } }))
            } @else {
                .toolbar { span.muted { "The " (visitor.terms().subscription) " moved past these without delivering them." } (button(visitor, &view.id, Operation::RetryAll, None)) }
            }
            @for event in &page.items {
                (parts::event(&view.repository, event, "", html! {
                    .buttons { @for operation in [Operation::RetryParked, Operation::Discard] { (button(visitor, &view.id, operation, Some(event.sequence))) } }
                }))
            }
        }
        (parts::pager(after.map(|_| (path(""), "Oldest")), page.next.map(|next| (path(&next), "Newer"))))
    })
}
