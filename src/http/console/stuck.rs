//! The stuck events of a subscription that sends in parallel.

use maud::{Markup, html};

use super::actions::{Action, button};
use super::parts::{self, link, time};
use super::visitor::Visitor;
use crate::clock;
use crate::http::error::Result;
use crate::http::input::Params;
use crate::http::wire::SubscriptionView;
use crate::model::progress::State;

const PAGE: usize = 10;

pub async fn table(visitor: &Visitor, view: &SubscriptionView, query: &Params) -> Result<Markup> {
    let after = query.get("stuck-after")?;
    let page = visitor.stuck(&view.id, after.unwrap_or_default(), PAGE).await?;
    let path = |after: &str| link(&format!("/subscriptions/{}", view.id), &[("stuck-after", after)]) + "#stuck";
    Ok(html! {
        #stuck.card {
            table aria-label="Stuck events" {
                thead {
                    tr { th { "Key" } th { "Stuck on" } th.wide { "Why" } th.end.wide { "Tries" } th.end { "Waiting" } th.end.wide { "Next try" } th aria-label="Actions" {} }
                }
                tbody {
                    @for event in &page.items {
                        tr {
                            td.lead { @match &event.key { Some(key) => span.mono.clip title=(key) { (key) }, None => span.muted { "No key" } } }
                            td.mono { "#" (event.sequence) }
                            td.wide { (parts::sentence(&event.reason)) }
                            td.end.wide { (event.tries) }
                            td.end { (parts::number(event.waiting)) }
                            td.end.wide {
                                @if view.state == State::Failing { (event.next_attempt_at.filter(|at| *at > clock::now()).map_or(html! { "Now" }, time)) }
                            }
                            td.end { (button(visitor, view, Action::Skip, Some(event.sequence))) }
                        }
                    }
                }
            }
        }
        (parts::pager(after.map(|_| (path(""), "Oldest")), page.next.map(|next| (path(&next), "More stuck events"))))
    })
}
