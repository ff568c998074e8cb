//! Limits how often one address is sent mail. News that has to wait goes into the address's next mail, so none is lost.

use std::time::Duration;

use super::notice::Topic;

const HOUR: Duration = Duration::from_secs(3600);
/// The pauses in seconds after the first few mails of a burst. They grow, so that a wide outage is reported in a few
/// mails and not in many small ones.
const FIRST_PAUSES: [u64; 5] = [0, 2, 10, 60, 300];
/// How often a mail that the server refuses is retried. With pauses that double from a second to an hour, this takes
/// about three days.
const MAX_REFUSALS: u32 = 84;

/// The rate limit's state for one address and topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MailAllowance {
    /// Each mail adds the topic's interval to this debt, which shrinks as time passes.
    pub owed: Duration,
    /// The time until the next mail may be sent.
    pub pause: Duration,
    /// How many times in a row the mail server has refused the mail.
    pub refusals: u32,
}

impl MailAllowance {
    pub fn after_mail(self, topic: Topic) -> Self {
        let interval = if topic == Topic::Own { HOUR / 6 } else { HOUR };
        let earlier_mails = self.owed.as_secs().div_ceil(interval.as_secs()) as usize;
        let pause = FIRST_PAUSES.get(earlier_mails).map_or(interval, |seconds| Duration::from_secs(*seconds));
        Self { owed: self.owed + interval, pause, refusals: 0 }
    }

    /// Returns the state after the mail server has refused a mail, or `None` when the mail is to be given up.
    pub fn after_refusal(self) -> Option<Self> {
        let pause = Duration::from_secs(1 << self.refusals.min(12)).min(HOUR);
        (self.refusals < MAX_REFUSALS).then_some(Self { pause, refusals: self.refusals + 1, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_news_makes_a_few_mails_and_then_one_an_interval() {
        for (topic, in_a_day) in [(Topic::Customer, 29), (Topic::Tenants, 29), (Topic::Own, 149)] {
            let mut allowance = MailAllowance::default();
            let mut time = Duration::ZERO;
            let mut mails = 0;
            while time < 24 * HOUR {
                allowance = allowance.after_mail(topic);
                allowance.owed = allowance.owed.saturating_sub(allowance.pause);
                time += allowance.pause;
                mails += 1;
            }
            assert_eq!(mails, in_a_day, "{topic}");
        }
    }

    #[test]
    fn a_refused_mail_is_tried_for_three_days() {
        let tries = std::iter::successors(Some(MailAllowance::default()), |allowance| allowance.after_refusal());
        assert_eq!(tries.map(|allowance| allowance.pause).sum::<Duration>().as_secs() / 3600, 73);
    }
}
