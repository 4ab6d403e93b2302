"""Stages that keep calls working when servers fail, stall or limit their rate."""
