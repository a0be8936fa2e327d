"""A plain psana2 loop that takes the events in batches, which is several times as fast as one by one.

python psana_loop.py EXP RUN MODEL OUTPUT.h5 [XTC_FOLDER]
"""

import sys

import psana

from femtopixar_psana import EventAnalyzer

experiment, run_number, model, output, *folder = sys.argv[1:]
ds = psana.DataSource(
    exp=experiment, run=int(run_number), batch_size=16, **({"dir": folder[0]} if folder else {})
)
smd = ds.smalldata(filename=output)
run = next(ds.runs())

if ds.is_srv():  # the ranks that write see no detectors and get no events
    results = run.events()
else:
    xtcav, streak = EventAnalyzer(model, run), run.Detector("XTCAV_strength_par_S")
    # A PV must be read while psana is at the event, not when the event comes back with its batch.
    results = xtcav.batched(run.events(), also=lambda evt: {"streak": streak(evt) or 0.0})

for evt, values in results:
    smd.event(evt, {"femtopixar": values})
smd.done()
