#!/usr/bin/env bash
#SBATCH --job-name=femtopixar-train-gpu
#SBATCH --partition=ampere
#SBATCH --nodes=1
#SBATCH --ntasks=8
#SBATCH --gpus=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Submit from the environment that has femtopixar. After a preemption it goes on where it stopped.
#   sbatch --account lcls:EXP mpi_jobs/train-gpu.sbatch exp=EXP,run=131 --dark dark.h5 -o paper.h5
set -euo pipefail
exec mpirun -n "$SLURM_NTASKS" femtopixar train --device cuda --preset paper "$@"
