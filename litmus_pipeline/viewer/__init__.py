"""`litmus view`: the store as web pages, drawn on the server from the reports' own blocks. It only reads.

server.py       the routes, who may ask, and the page for each kind of error
catalog.py      the evaluations in order, and what is remembered of them between pages
overview.py     what a list or a chart needs of one decision
list_page.py    `/`
trend_page.py   `/suites/NAME`, with chart.py
report_page.py  `/evaluations/NAME`
trial_pages.py  `/evaluations/NAME/trials`, and one trial's conversation
rendering.py    the templates, and reading a query
__main__.py     the viewer that `litmus ui` starts
"""
