//! Actor addresses that stay valid when the actor is restarted.
//!
//! Mailboxes are unbounded. They stay short because every sender waits for its reply, and the HTTP server limits how
//! many calls it admits.

use std::sync::{Arc, PoisonError, RwLock};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient, SpawnHandle, WrapFuture};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::error::WorkerError;
use super::kind::ActorKind;

/// The channel for the reply to a message. An actor may keep it until the result is ready.
pub type Reply<T> = oneshot::Sender<Result<T, WorkerError>>;

/// The address of the current instance of an actor that handles messages of type `M`.
pub struct ActorAddress<M: Message<Result = ()> + Send> {
    pub kind: ActorKind,
    recipient: Arc<RwLock<Option<Recipient<M>>>>,
}

impl<M: Message<Result = ()> + Send> Clone for ActorAddress<M> {
    fn clone(&self) -> Self {
        Self { kind: self.kind, recipient: self.recipient.clone() }
    }
}

impl<M: Message<Result = ()> + Send> ActorAddress<M> {
    pub fn new(kind: ActorKind) -> Self {
        Self { kind, recipient: Arc::default() }
    }

    pub fn set_recipient(&self, recipient: Recipient<M>) {
        *self.recipient.write().unwrap_or_else(PoisonError::into_inner) = Some(recipient);
    }

    pub fn has_actor(&self) -> bool {
        self.recipient.read().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(Recipient::connected)
    }

    /// Sends a message without waiting. It is dropped if no actor is running, which is safe because a new actor starts
    /// from the database.
    pub fn tell(&self, message: M) {
        if let Some(recipient) = &*self.recipient.read().unwrap_or_else(PoisonError::into_inner) {
            recipient.do_send(message);
        }
    }

    /// Sends a message and returns a future for its reply. The message is sent at once, even if the future is never
    /// polled.
    pub fn ask<T, Q: FnOnce(Reply<T>) -> M>(
        &self,
        question: Q,
    ) -> impl Future<Output = Result<T, WorkerError>> + use<M, T, Q> {
        let (reply, answer) = oneshot::channel();
        let kind = self.kind;
        self.tell(question(reply));
        answer.map(move |answer| answer.unwrap_or(Err(WorkerError::Restarting(kind))))
    }
}

/// Runs `work` in the actor's context, and passes its result to the actor as a message. A panic in `work` restarts the
/// actor.
pub fn start_work<A, M>(actor: &A, ctx: &mut Context<A>, work: impl Future<Output = M> + 'static) -> SpawnHandle
where
    A: Actor<Context = Context<A>> + Handler<M, Result = ()>,
    M: Message<Result = ()>,
{
    ctx.spawn(work.into_actor(actor).map(|result, actor, ctx| actor.handle(result, ctx)))
}
