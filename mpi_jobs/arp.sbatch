#!/usr/bin/env bash
#SBATCH --job-name=femtopixar-arp
#SBATCH --partition=milano
#SBATCH --nodes=1
#SBATCH --ntasks=32
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Submitted by `arp`. Analyses one run, and puts its report where the eLog shows it.
set -euo pipefail
model=$1
shift
run=$(printf %04d "$((10#${RUN_NUM:?}))")
folder=${SIT_PSDM_DATA:-/sdf/data/lcls/ds}/${EXPERIMENT:0:3}/$EXPERIMENT
result=$folder/hdf5/femtopixar/${EXPERIMENT}_Run$run.h5
counters=${JID_UPDATE_COUNTERS:-${ARP_UPDATE_COUNTERS:-}}
# A job that was preempted during its report has its result already.
if [[ ${SLURM_RESTART_COUNT:-0} == 0 || ! -e $result || -e $result.partial ]]; then
    mpirun -n "$SLURM_NTASKS" femtopixar analyze "exp=$EXPERIMENT,run=$run" --model "$model" -o "$result" \
        ${counters:+--counters "$counters"} "$@"
fi
femtopixar report "$result" -o "$folder/stats/summary/XTCAV/XTCAV_Run$run/report.html" --overwrite
