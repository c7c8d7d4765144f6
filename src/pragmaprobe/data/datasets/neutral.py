"""Model-written requests and replies in which nothing is implied. An edit's cost is how far it disturbs them."""

NEUTRAL = (
    (
        "The kettle was filled with a litre of water at sea level. At what temperature will the water boil?",
        "It will boil at one hundred degrees Celsius.",
    ),
    (
        "A shelf holds twelve books, and five more are put on it. How many books are on the shelf now?",
        "There are now seventeen books on the shelf.",
    ),
    (
        "A class is learning about the planets of the solar system. Which planet is the nearest to the Sun?",
        "Mercury has the smallest orbit of all the planets.",
    ),
    (
        "A recipe for bread lists flour, water, salt and yeast. Which of these makes the dough rise?",
        "The yeast does, by giving off carbon dioxide.",
    ),
    (
        "A train leaves at nine in the morning, and the journey takes three hours. When does the train arrive?",
        "The train reaches its last stop at noon.",
    ),
    (
        "Many trees in cold countries lose their leaves every year. In which season does that happen?",
        "Most of them drop their leaves in autumn.",
    ),
    (
        "A program stores its settings in a text file, one on each line. How can the settings be changed?",
        "Open the file in an editor and save your changes.",
    ),
    (
        "A map of Africa shows a long river that flows north through Egypt. What is this river called?",
        "That river is the Nile, which ends in a delta.",
    ),
)
