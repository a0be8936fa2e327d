"""The skeleton of a smalldata_tools lcls2 producer. To a stock one, add only the marked lines.

    mpirun -n 5 python producer.py VENV EXP RUN MODEL OUTPUT.h5 [XTC_FOLDER]

VENV is from mpi_jobs/make-venv, and need not be active. In an lcls1 producer, leave out `thisrun`.
"""

import sys

import psana

venv, experiment, run_number, model, output, *folder = sys.argv[1:]
ds = psana.DataSource(
    exp=experiment, run=int(run_number), batch_size=16, **({"dir": folder[0]} if folder else {})
)
small_data = ds.smalldata(filename=output)
thisrun = next(ds.runs())

default_dets = []
if not ds.is_srv():  # the ranks that write see no detectors
    # From here
    sys.path.insert(0, f"{venv}/packages")
    from femtopixar_psana import FemtoPixarDetector

    xtcav = FemtoPixarDetector(model, thisrun)
    if xtcav.in_run():
        default_dets.append(xtcav)
    # to here.

for evt in thisrun.events():
    small_data.event(
        evt, {"seconds": evt.timestamp >> 32} | {det.name: det.data(evt) for det in default_dets}
    )

if small_data.summary:
    small_data.save_summary({"UserDataCfg": {det.name: det.params_as_dict() for det in default_dets}})
small_data.done()
