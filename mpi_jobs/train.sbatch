#!/usr/bin/env bash
#SBATCH --job-name=femtopixar-train
#SBATCH --partition=milano
#SBATCH --nodes=1
#SBATCH --ntasks=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=00:30:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Submit from the environment that has femtopixar. After a preemption it goes on where it stopped.
#   sbatch --account lcls:EXP mpi_jobs/train.sbatch exp=EXP,run=131 --dark dark.h5 --lasing exp=EXP,run=137 -o model.h5
set -euo pipefail
exec mpirun -n "$SLURM_NTASKS" femtopixar train --device cpu "$@"
