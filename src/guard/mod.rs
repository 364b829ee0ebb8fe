//! Guard rails for agents: pinned definitions, approvals and marks.
