//! What the policy says of a request.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;

use super::{Fault, Rule};

pub struct Judgement {
    /// What happens.
    pub verdict: Verdict,
    /// What would happen without shadow mode, if there is any of it here.
    pub shadow: Option<Verdict>,
    /// The caller could never use the target, and is not to learn of it.
    pub is_hidden: bool,
    /// The rules that could hold such a request, mark its user or test their marks.
    pub guards: Vec<Arc<Rule>>,
}

#[derive(Clone)]
pub struct Verdict {
    pub ruling: Ruling,
    pub rule: Option<Arc<Rule>>,
    /// A rule that could overturn an allow, and what it reads that is not known.
    pub doubt: Option<(Arc<str>, &'static str)>,
    /// The rules that hold it for approval or mark its user, should it be allowed.
    pub duties: Vec<Arc<Rule>>,
    /// The rules that require scopes of it, held or not.
    pub demands: Vec<Arc<Rule>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Allowed,
    NeedsScopes,
    /// By the verdict's rule, or else because none allows it.
    Denied,
    Failed(Fault),
}

impl Judgement {
    pub fn tests_marks(&self) -> bool {
        self.guards.iter().any(|rule| rule.tests_marks())
    }

    /// With that of the same URI as a server may read it, which can only refuse or add duties.
    #[must_use]
    pub fn and_spelt(mut self, other: Self) -> Self {
        let shadow = (self.shadow.is_some() || other.shadow.is_some())
            .then(|| self.without_shadow_mode().and_spelt(other.without_shadow_mode()));
        if self.verdict.yields_to(&other.verdict) {
            return Self { verdict: self.verdict.and_spelt(other.verdict), shadow, ..other };
        }
        self.guards.extend(other.guards);
        Self { verdict: self.verdict.and_spelt(other.verdict), shadow, ..self }
    }

    fn without_shadow_mode(&self) -> Verdict {
        self.shadow.as_ref().unwrap_or(&self.verdict).clone()
    }
}

impl Verdict {
    pub(super) fn of(ruling: Ruling, rule: Option<Arc<Rule>>) -> Self {
        Self { ruling, rule, doubt: None, duties: Vec::new(), demands: Vec::new() }
    }

    /// Whether the verdict on another spelling takes its place. That no rule allows that one does
    /// not matter.
    pub fn yields_to(&self, other: &Self) -> bool {
        match other.ruling {
            Ruling::Allowed => false,
            Ruling::NeedsScopes => self.is_allowed(),
            Ruling::Denied | Ruling::Failed(_) => other.rule.is_some(),
        }
    }

    fn and_spelt(mut self, other: Self) -> Self {
        self.demands.extend_from_slice(&other.demands);
        if self.yields_to(&other) {
            return Self { demands: self.demands, ..other };
        }
        self.add_duties(&other.duties);
        Self { doubt: self.doubt.or(other.doubt), ..self }
    }

    /// A rule counts once, however many spellings of a URI it selects.
    pub fn add_duties<'a>(&mut self, rules: impl IntoIterator<Item = &'a Arc<Rule>>) {
        for rule in rules {
            if !self.duties.iter().any(|known| Arc::ptr_eq(known, rule)) {
                self.duties.push(rule.clone());
            }
        }
    }

    /// Every scope that is required, since a client that steps up may replace those that it holds.
    pub fn scopes(&self) -> Vec<String> {
        let all = self.demands.iter().flat_map(|rule| &rule.required_scopes);
        all.collect::<IndexSet<_>>().into_iter().cloned().collect()
    }

    /// The labels that the request gives its user, and for how long.
    pub fn marks(&self) -> impl Iterator<Item = &(String, Duration)> {
        self.duties.iter().filter(|_| self.is_allowed()).filter_map(|rule| rule.mark.as_ref())
    }

    /// The rules whose approvers must agree.
    pub fn holds(&self) -> impl Iterator<Item = &Arc<Rule>> + Clone {
        self.duties.iter().filter(|rule| self.is_allowed() && rule.approvers.is_some())
    }

    pub fn is_allowed(&self) -> bool {
        self.ruling == Ruling::Allowed
    }

    pub fn rule_name(&self) -> Option<Arc<str>> {
        self.rule.as_ref().map(|rule| rule.name.clone())
    }
}
