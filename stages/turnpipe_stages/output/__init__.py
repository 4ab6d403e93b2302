"""Stages that check or reshape what a model wrote."""
