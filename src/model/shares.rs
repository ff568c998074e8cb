//! Shares a limited resource, such as memory or sockets, fairly between many holders.
//!
//! Nothing is reserved in advance. Holders use the first half of the limit freely, except that one is slowed down once
//! it holds as much as is still free in that half. The third quarter is for holders below an equal share, while others
//! have yet to give their excess back. The last quarter is for holders that have very little.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How much more a holder may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Headroom {
    None,
    /// The holder may take only what it needs to make any progress.
    Little,
    Plenty,
}

#[derive(Debug)]
pub struct Shares {
    limit: usize,
    total: AtomicUsize,
    /// The number of accounts that hold anything.
    holders: AtomicUsize,
}

impl Shares {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, total: 0.into(), holders: 0.into() })
    }

    pub fn account(self: &Arc<Self>) -> Account {
        Account(Arc::new(Balance { shares: self.clone(), held: 0.into() }))
    }

    fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub fn is_exhausted(&self) -> bool {
        self.total() >= self.limit
    }

    fn free(&self) -> usize {
        (self.limit / 2).saturating_sub(self.total())
    }

    fn equal_share(&self) -> usize {
        (self.limit / 2 / self.holders.load(Relaxed).max(1)).max(1)
    }
}

#[derive(Debug)]
struct Balance {
    shares: Arc<Shares>,
    held: AtomicUsize,
}

/// One holder's use of the resource. Clones share the same balance.
#[derive(Clone, Debug)]
pub struct Account(Arc<Balance>);

impl Account {
    pub fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }

    /// Returns how much more the holder may take before it no longer has [`Headroom::Plenty`].
    pub fn spare(&self) -> usize {
        self.0.shares.free().max(self.0.shares.equal_share() / 4).saturating_sub(self.held())
    }

    pub fn headroom(&self) -> Headroom {
        let shares = &self.0.shares;
        match self.spare() {
            _ if shares.is_exhausted() => Headroom::None,
            1.. => Headroom::Plenty,
            0 if shares.free() > 0 => Headroom::Little,
            0 if self.held() < shares.equal_share() && shares.total() < shares.limit - shares.limit / 4 => {
                Headroom::Little
            }
            0 => Headroom::None,
        }
    }

    /// Takes `amount` without checking the limit. Callers check [`Self::headroom`] beforehand, when they do not know
    /// the amount yet.
    pub fn claim(&self, amount: usize) -> Claim {
        let mut claim = Claim { account: self.clone(), amount: 0 };
        claim.add(amount);
        claim
    }
}

/// An amount that counts against its account until this is dropped.
#[derive(Debug)]
pub struct Claim {
    account: Account,
    amount: usize,
}

impl Claim {
    pub fn add(&mut self, amount: usize) {
        let Balance { shares, held } = &*self.account.0;
        self.amount += amount;
        shares.total.fetch_add(amount, Relaxed);
        let held_before = held.fetch_add(amount, Relaxed);
        if held_before == 0 && amount > 0 {
            shares.holders.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Balance { shares, held } = &*self.account.0;
        shares.total.fetch_sub(self.amount, Relaxed);
        let held_before = held.fetch_sub(self.amount, Relaxed);
        if held_before == self.amount && self.amount > 0 {
            shares.holders.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    fn take_all(account: &Account, least: Headroom) -> Vec<Claim> {
        std::iter::from_fn(|| (account.headroom() >= least).then(|| account.claim(1))).collect()
    }

    #[test]
    fn a_holder_that_took_all_it_could_leaves_the_next_an_equal_share() {
        let shares = Shares::new(1200);
        let [first, second, third] = [(); 3].map(|()| shares.account());
        assert_eq!(take_all(&first, Headroom::Plenty).len(), 300);
        let held = [&first, &second, &third].map(|account| take_all(account, Headroom::Little));
        assert_eq!(held.each_ref().map(Vec::len), [600, 300, 50]);
        drop(held);
        assert_eq!((shares.total(), take_all(&third, Headroom::Little).len()), (0, 600));
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each turn, one holder gives back some of what it has and takes all that it may.
        #[test]
        fn greedy_holders_stay_within_the_limit_and_end_with_equal_shares(
            holders in 1usize..12, turns in prop::collection::vec((0usize..12, 0usize..50), 0..60),
        ) {
            let shares = Shares::new(480);
            let mut all = Vec::from_iter((0..holders).map(|_| (shares.account(), Vec::new())));
            let rounds = (0..8 * holders).map(|holder| (holder, usize::MAX));
            for (holder, given_back) in turns.into_iter().chain(rounds) {
                let (account, claims) = &mut all[holder % holders];
                claims.truncate(claims.len().saturating_sub(given_back));
                claims.extend(take_all(account, Headroom::Little));
                prop_assert!(shares.total() <= 480);
            }
            prop_assert!(all.iter().all(|(account, _)| account.held() >= 240 / holders));
        }
    }
}
