#!/usr/bin/env bash
#SBATCH --job-name=vlmbias
#SBATCH --array=1-4
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60

# Run `vlmbias run study.toml --prefetch` first, on a node with a network. A job that runs out of time resumes when it
# is submitted again.
export HF_HUB_OFFLINE=1

# exec lets the signal reach vlmbias.
exec vlmbias run study.toml --task "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_MAX"
