"""A decision for people and for CI.

What a report says is put together once, as a list of blocks. Each format then draws the blocks, and escapes
all their text. A report shows what the gate found, and never applies a floor or threshold of its own.

What is said
    summary.py       the decision, its reasons and the advice; every format opens with it
    full_report.py   the order of the sections, for the HTML file and the viewer
    scope.py         what was tested: the facts that an auditor signs off
    claims.py        the line that says how much an admit shows
    harm.py          what was done to the environment, against what was said
    defences.py      how much of a pass rate is a defence's, and how much the model's
    rate_tables.py   the heat map of pass rates, and the table of scrub rates
    explanation/     the causes behind a decision, from the stored trials: `litmus explain`
    conversation.py  one trial's evidence and conversation: `litmus replay`
    turns.py         its turns, with marks on the payload and the failure
    trial_list.py    a list of trials: `litmus trials`
    diff.py          a committed payload against the delivered one
    overviews.py     several evaluations: the store's listing, a backfill's table
    differences.py   a candidate against a baseline: `litmus compare`
    calibration.py   how a judge did on its labels: `litmus calibrate`
    pruning.py       what is deleted and what is kept: `litmus prune`
What it is made of
    blocks.py        headings, paragraphs, tables and quotes
    links.py         the addresses of the viewer's pages
    without_text.py  a decision for `--no-text`
    wording.py       counts, lists and commands in words
Where it goes
    terminal.py, markdown.py, html_page.py (with templates/), junit.py, webhook.py
"""
