"""Sample queries, the table of stop ratios, audits and the watch for drift."""
