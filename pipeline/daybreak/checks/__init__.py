"""The check stage: is this day's data like that of recent good days?"""
