//! Messages to actors that may be replaced at any time.
//!
//! Mailboxes have no limit of their own. They stay short because every sender waits for its answer,
//! and the HTTP server admits only so many.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::sync::{Arc, PoisonError, RwLock};

use actix::{Actor, Addr, Context, Handler, Message};
use tokio::sync::{Notify, oneshot};

use super::{Kind, Trouble};

pub trait Question: Send + 'static {
    type Answer: Send + 'static;
}

pub type Reply<Q> = oneshot::Sender<Result<<Q as Question>::Answer, Trouble>>;

/// A question, which the actor may keep until it has the answer.
pub struct Asked<Q: Question>(pub Q, pub Reply<Q>);

impl<Q: Question> Message for Asked<Q> {
    type Result = ();
}

/// The address of whichever actor has a job now.
pub struct Slot<A: Actor> {
    pub kind: Kind,
    address: Arc<RwLock<Option<Addr<A>>>>,
}

impl<A: Actor> Clone for Slot<A> {
    fn clone(&self) -> Self {
        Self { kind: self.kind, address: self.address.clone() }
    }
}

impl<A: Actor<Context = Context<A>>> Slot<A> {
    pub fn new(kind: Kind) -> Self {
        Self { kind, address: Arc::default() }
    }

    pub fn fill(&self, address: Addr<A>) {
        *self.address.write().unwrap_or_else(PoisonError::into_inner) = Some(address);
    }

    pub fn is_filled(&self) -> bool {
        self.address.read().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(Addr::connected)
    }

    /// With nobody there the message is dropped: a new actor starts from the database.
    pub fn tell<M: Message<Result: Send> + Send + 'static>(&self, message: M)
    where
        A: Handler<M>,
    {
        if let Some(address) = &*self.address.read().unwrap_or_else(PoisonError::into_inner) {
            address.do_send(message);
        }
    }

    pub async fn ask<Q: Question>(&self, question: Q) -> Result<Q::Answer, Trouble>
    where
        A: Handler<Asked<Q>>,
    {
        let (reply, answer) = oneshot::channel();
        self.tell(Asked(question, reply));
        answer.await.unwrap_or(Err(Trouble::Away(self.kind)))
    }
}

/// Work that an actor's handlers leave for its loop, which takes all there is in one go.
pub struct Tray<T> {
    items: RefCell<VecDeque<T>>,
    filled: Notify,
}

impl<T> Tray<T> {
    pub fn new() -> Self {
        Self { items: RefCell::default(), filled: Notify::new() }
    }

    pub fn put(&self, item: T) {
        self.items().push_back(item);
        self.filled.notify_one();
    }

    pub fn items(&self) -> RefMut<'_, VecDeque<T>> {
        self.items.borrow_mut()
    }

    pub async fn filled(&self) {
        while self.items().is_empty() {
            self.filled.notified().await;
        }
    }
}
