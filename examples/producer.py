"""The skeleton of a smalldata_tools lcls2 producer. In a stock one, add only the two marked lines.

    mpirun -n 5 python producer.py EXP RUN MODEL OUTPUT.h5 [XTC_FOLDER]

In an lcls1 producer, leave out `thisrun`.
"""

import sys

import psana

from femtopixar_psana import FemtoPixarDetector

experiment, run_number, model, output, *folder = sys.argv[1:]
ds = psana.DataSource(
    exp=experiment, run=int(run_number), batch_size=16, **({"dir": folder[0]} if folder else {})
)
small_data = ds.smalldata(filename=output)
thisrun = next(ds.runs())

default_dets = []
if not ds.is_srv():  # the ranks that write see no detectors
    default_dets.append(FemtoPixarDetector(model, thisrun))  # <- 2

for evt in thisrun.events():
    small_data.event(evt, {det.name: det.data(evt) for det in default_dets})

if small_data.summary:
    small_data.save_summary({"UserDataCfg": {det.name: det.params_as_dict() for det in default_dets}})
small_data.done()
