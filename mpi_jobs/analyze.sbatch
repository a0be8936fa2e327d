#!/usr/bin/env bash
#SBATCH --job-name=femtopixar-analyze
#SBATCH --partition=milano
#SBATCH --nodes=1
#SBATCH --ntasks=32
#SBATCH --mem-per-cpu=2G
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Submit from the environment that has femtopixar. After a preemption it goes on where it stopped.
#   sbatch --account lcls:EXP mpi_jobs/analyze.sbatch exp=EXP,run=137 --model model.h5 -o run137.h5
set -euo pipefail
exec mpirun -n "$SLURM_NTASKS" femtopixar analyze --device cpu "$@"
